"""What building and writing a DAG can raise."""


class DAGsException(Exception):
    """The base class of the others."""


class OneToOneEdgeNeedsSameNumberOfVars(DAGsException):
    """A OneToOne joins layers of different sizes."""


class IncompatibleGrouper(DAGsException):
    """A Grouper does not divide its two layers into equally many whole groups."""


class DuplicateNodeName(DAGsException):
    """The name is taken."""


class UnrecognizedWalkOrder(DAGsException):
    """The order is not a WalkOrder."""


class LayerNameContainsSeparator(DAGsException):
    """The names of the layer's nodes could not be read back."""


class NoRescueFileFound(DAGsException):
    """The DAG has none."""


class CannotInvertFormat(DAGsException):
    """A node's name does not lead back to its layer and index."""
