"""HTCondor's package for building a DAG out of layers of similar nodes, and writing its files."""

from . import exceptions
from ._dag import DAG, DotConfig, NodeStatusFile
from ._edges import BaseEdge, Grouper, JoinFactory, JoinNode, ManyToMany, OneToOne, Slicer
from ._names import DEFAULT_SEPARATOR, NodeNameFormatter, SimpleFormatter
from ._nodes import BaseNode, DAGAbortCondition, FinalNode, NodeLayer, Nodes, Script, SubDAG, WalkOrder
from ._rescue import find_rescue_file, rescue
from ._writing import CONFIG_FILE_NAME, DEFAULT_DAG_FILE_NAME, write_dag

__all__ = [
    "CONFIG_FILE_NAME",
    "DAG",
    "DEFAULT_DAG_FILE_NAME",
    "DEFAULT_SEPARATOR",
    "BaseEdge",
    "BaseNode",
    "DAGAbortCondition",
    "DotConfig",
    "FinalNode",
    "Grouper",
    "JoinFactory",
    "JoinNode",
    "ManyToMany",
    "NodeLayer",
    "NodeNameFormatter",
    "NodeStatusFile",
    "Nodes",
    "OneToOne",
    "Script",
    "SimpleFormatter",
    "Slicer",
    "SubDAG",
    "WalkOrder",
    "exceptions",
    "find_rescue_file",
    "rescue",
    "write_dag",
]
