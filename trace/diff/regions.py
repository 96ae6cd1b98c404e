"""What the paths of regions say of layers."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator

_NUMBER = re.compile("[0-9]+")


@functools.lru_cache(maxsize=4096)
def unnumbered(name: str) -> str:
    """`h.*/mlp` for `h.3/mlp`."""
    return _NUMBER.sub("*", name)


def around(region: str) -> Iterator[str]:
    """The regions that a path is in, from the outermost to itself."""
    return itertools.accumulate(region.split("/"), "{}/{}".format)


@functools.lru_cache(maxsize=4096)
def shared_depth(first: str, second: str) -> int:
    """How many regions are around both."""
    return sum(ours == theirs != "" for ours, theirs in zip(around(first), around(second), strict=False))


def forward(region: str) -> str:
    """The region of a module, given that of its gradients."""
    return f"/{region}".replace("/backward/", "/", 1)[1:]


def own_layers(unpaired: Iterable[str], paired: Iterable[str]) -> dict[str, str]:
    """For the region of each unpaired kernel, the outermost one around it that holds no paired kernel, if any."""
    shared = {path for region in set(paired) for path in around(region)}
    return {region: next((path for path in around(region) if path not in shared), "") for region in set(unpaired)}
