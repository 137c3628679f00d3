"""PyPI's pycondor, which has our name and so needs an environment of its own."""

import json
import subprocess

from pycondor import Dagman, Job

outer, inner = Dagman("outer", submit="files"), Dagman("inner", submit="files")
squares = Job("squares", "square.sh", submit="files", log="files", dag=inner, retry=1)
for number in range(10):
    squares.add_arg(str(number), name=f"of{number}")
outer.add_subdag(inner)
Job("total", "total.sh", submit="files", output="files", dag=outer).add_parent(inner)
outer.build_submit(fancyname=False, submit_options="-maxjobs 3")
subprocess.run(["condor_wait", "files/outer.submit.dagman.log"], check=True)
with open("files/total.output") as output:
    print(json.dumps({"total": int(output.read())}))
