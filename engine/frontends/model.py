"""What a model file offers once it is loaded, whatever its format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from kprof.engine.core.dtypes import Array, DType
from kprof.engine.core.errors import KprofError


class ModelError(KprofError):
    """A model file cannot be run, or not on these inputs. The command line prints the message and exits with 2."""


@dataclass(frozen=True)
class Dim:
    """A size that the file leaves open: `scale * n + offset`, for a number `n` from `low` to `high` called `name`."""

    name: str
    low: int = 0
    high: int | None = None
    example: int | None = None  # the `n` that the file was made with, if it says
    scale: int = 1
    offset: int = 0

    def __str__(self) -> str:
        scaled = self.name if self.scale == 1 else f"{self.scale}*{self.name}"
        return f"{scaled}{self.offset:+}" if self.offset else scaled


@dataclass(frozen=True)
class Input:
    """An input as the file declares it. An open axis with no name is given one, such as `x.0`, for `--dim`."""

    name: str
    dtype: DType
    shape: tuple[int | Dim, ...] | None  # None: not even the rank is declared
    example: Array | None = None  # a stored value, which stands in for a missing input if its shape fits
    optional: bool = False  # if it is not given it is left out of the feeds, and the model uses its own default

    def __str__(self) -> str:
        shape = "..." if self.shape is None else ", ".join(map(str, self.shape))
        return f"{self.name}: {self.dtype}[{shape}]"


class Model(Protocol):
    """What a front end's `load(path)` returns.

    Loading raises `ModelError` for all that can be known to be wrong. It happens before there is a recording, so it
    makes no tensor and launches nothing.
    """

    @property
    def inputs(self) -> Sequence[Input]: ...

    def run(self, feeds: Mapping[str, Array]) -> Mapping[str, Array | None]:
        """Run once, inside a recording, on arrays that have been checked against `inputs`.

        Every output is computed. Its value is `None` if the run computes no values. Inputs that turn out not to fit
        each other raise `ModelError`.
        """
