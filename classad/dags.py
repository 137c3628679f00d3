"""The attributes of a DAG's own job, and of its nodes' jobs."""

DAG_FILE, IS_OVER, STATUS = "DAG_File", "DAG_IsOver", "DAG_Status"
HOST = "DAG_Host"  # Where its manager runs, if that is not on the submit node as a job.
DEPTH = "DAG_Depth"  # How many DAGs it is a sub-DAG of.
TOTAL, DONE, FAILED, FUTILE = "DAG_NodesTotal", "DAG_NodesDone", "DAG_NodesFailed", "DAG_NodesFutile"
RUNNING, HELD = "DAG_JobsRunning", "DAG_JobsHeld"
# For pictures, unless the DAG is large. The first is JSON: [name, [parents' positions]] for each node,
# parents first, with no name for a join. The second has a letter for each, as docs/dags.md says.
GRAPH, NODE_STATES = "DAG_Graph", "DAG_NodeStates"
FAILURES = "DAG_Failures"  # JSON, once a node has failed. client/_dag/failures.py reads it.

PARENT_JOB, NODE_NAME, NODE_RETRY = "DAGManJobId", "DAGNodeName", "DAGManNodeRetry"


def is_condor_dagman(program: str) -> bool:
    """Whether a job's executable is HTCondor's DAG manager, in whose place pycondor runs its own."""
    name = program.replace("\\", "/").rpartition("/")[2]
    return name in ("condor_dagman", "condor_dagman.exe", "condor_dagman.cmd")
