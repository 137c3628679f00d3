"""Squares numbers and adds them up, with files that travel from node to node."""

from ezdag import DAG, Argument, Layer, Node

dag, resources = DAG("squares"), {"request_cpus": 1, "request_memory": "64MB"}
squares = Layer("square.sh", name="square", submit_description=resources, retries=0)
for n in (3, 4):
    squares += Node(inputs=Argument("number", f"numbers/{n}.txt"), outputs=Argument("square", f"{n}.square"))
dag.attach(squares)
total = Layer("total.sh", name="total", submit_description=resources, retries=0)
total += Node(inputs=Argument("squares", ["3.square", "4.square"]), outputs=Argument("total", "total.txt"))
dag.attach(total)
print(dag.submit().cluster())
