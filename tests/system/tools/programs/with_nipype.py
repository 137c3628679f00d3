import json
import os

from nipype import Function, Merge, Node, Workflow


def square(number):
    return number * number


def total(squares):
    with open("../../../total", "w") as file:
        file.write(str(sum(squares)))


workflow = Workflow("squares", base_dir=os.path.abspath("work"))
merge, last = Node(Merge(2), "merge"), Node(Function(["squares"], ["out"], total), "total")
for place, number in enumerate((3, 4), 1):
    node = Node(Function(["number"], ["out"], square), f"square{number}")
    node.inputs.number = number
    workflow.connect(node, "out", merge, f"in{place}")
workflow.connect(merge, "out", last, "squares")
workflow.run(plugin="CondorDAGMan", plugin_args={"block": True})
with open("total") as output:
    print(json.dumps({"total": int(output.read())}))
