"""The names that a layer's nodes have in the DAG file."""

from abc import ABC, abstractmethod

from .exceptions import CannotInvertFormat, LayerNameContainsSeparator

DEFAULT_SEPARATOR = ":"


class NodeNameFormatter(ABC):
    """Turns a layer's name and an index into a node's name, and back."""

    @abstractmethod
    def generate(self, layer_name: str, node_index: int) -> str: ...

    @abstractmethod
    def parse(self, node_name: str) -> tuple[str, int]: ...


class SimpleFormatter(NodeNameFormatter):
    """Names such as `layer:3`. The numbers start from `offset`."""

    def __init__(
        self, separator: str = DEFAULT_SEPARATOR, index_format: str = "{:d}", offset: int = 0
    ) -> None:
        self.separator, self.index_format, self.offset = separator, index_format, offset

    def generate(self, layer_name: str, node_index: int) -> str:
        if self.separator in layer_name:
            raise LayerNameContainsSeparator(
                f"the layer {layer_name!r} has the separator {self.separator!r} in its name. Rename it."
            )
        name = layer_name + self.separator + self.index_format.format(self.offset + node_index)
        if self.parse(name) != (layer_name, node_index):
            raise CannotInvertFormat(
                f"{name!r} does not read back as node {node_index}. Change index_format."
            )
        return name

    def parse(self, node_name: str) -> tuple[str, int]:
        layer_name, _, number = node_name.rpartition(self.separator)
        try:
            return layer_name, int(number) - self.offset
        except ValueError:
            raise CannotInvertFormat(
                f"{node_name!r} does not end in {self.separator!r} and a decimal number. "
                "Use a formatter that can parse it."
            ) from None
