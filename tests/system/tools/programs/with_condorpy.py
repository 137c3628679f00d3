import json

from condorpy import Job, Workflow

workflow = Workflow("squares", config=None, max_jobs=None)
total = workflow.add_job(Job("total", executable="total.sh", arguments="all", output="total.out"))
for number in range(10):
    total.add_parent(workflow.add_job(Job(f"square{number}", executable="square.sh", arguments=str(number))))
workflow.submit()
workflow.wait()
with open("total.out") as output:
    print(json.dumps({"total": int(output.read()), "status": workflow.status, "nodes": workflow.statuses}))
