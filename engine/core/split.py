"""How a tensor is spread over the cubes of a device."""

from typing import NamedTuple


class Split(NamedTuple):
    """Each cube in turn holds `per` positions of `axis`, and the last one what is left."""

    axis: int
    per: int

    def __str__(self) -> str:
        return "replicated" if self == REPLICATED else f"sharded on axis {self.axis}"


#: Each cube holds all of it.
REPLICATED = Split(-1, 0)
