"""The attributes of a DAG's own job, and of its nodes' jobs."""

DAG_FILE, IS_OVER, STATUS = "DAG_File", "DAG_IsOver", "DAG_Status"
DEPTH = "DAG_Depth"  # How many DAGs it is a sub-DAG of.
TOTAL, DONE, FAILED, FUTILE = "DAG_NodesTotal", "DAG_NodesDone", "DAG_NodesFailed", "DAG_NodesFutile"
RUNNING, HELD = "DAG_JobsRunning", "DAG_JobsHeld"
# For pictures, unless the DAG is large. The first is JSON: [name, [parents' positions]] for each node,
# parents first, with no name for a join. The second has a letter for each, as docs/dags.md says.
GRAPH, NODE_STATES = "DAG_Graph", "DAG_NodeStates"
FAILURES = "DAG_Failures"  # JSON, once a node has failed. client/_dag/failures.py reads it.

PARENT_JOB, NODE_NAME, NODE_RETRY = "DAGManJobId", "DAGNodeName", "DAGManNodeRetry"
