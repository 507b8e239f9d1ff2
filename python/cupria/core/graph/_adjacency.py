"""A node's neighbours on one side."""

from collections.abc import Iterable
from typing import Any

from cupria.core._sets import LiveSet
from cupria.core.graph import GraphNode


class AdjacencySetProxy(LiveSet[GraphNode]):
    """The nodes that a node waits for, or that wait for it. Changing the set edits the graph."""

    __slots__ = ("_node", "_side")

    def __init__(self, node: GraphNode, side: str) -> None:
        self._node, self._side = node, side

    def __repr__(self) -> str:
        return f"AdjacencySetProxy {{{', '.join(map(repr, self))}}}"

    def update(self, *others: GraphNode | Iterable[GraphNode]) -> None:
        super().update(*([other] if isinstance(other, GraphNode) else other for other in others))

    def _read(self) -> list[GraphNode]:
        return self._node._adjacent(self._side)

    def _write(self, members: set[GraphNode]) -> None:
        setattr(self._node, self._side, members)

    def _member(self, value: Any) -> GraphNode:
        if not isinstance(value, GraphNode):
            raise TypeError(f"value: expected a GraphNode, got {type(value).__name__}")
        return value
