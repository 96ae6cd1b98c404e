"""What an op of a fused kernel was made from."""

from typing import NamedTuple

from kprof.engine.core.site import Site
from kprof.engine.core.symbolic import Size


class Maker(NamedTuple):
    """The node behind an op, as a finding names it. It keeps no node alive."""

    label: str
    site: Site
    #: For each dimension of the node, an offset, and the stride along each of the kernel's axes.
    element: tuple[tuple[Size, tuple[tuple[int, Size], ...]], ...]
