"""What the command line asks of the child process that runs a script."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from kprof.trace.keeping import Choice


class Format(NamedTuple):
    """A kind of model file."""

    extra: str  # also the name of the package that it installs
    loader: str  # a module whose `load(path)` gives a `Model`


FORMATS = {
    ".onnx": Format("onnx", "kprof.engine.frontends.onnx.loading"),
    ".pt2": Format("torch", "kprof.engine.frontends.pytorch.exported"),
}


@dataclass(frozen=True, kw_only=True)
class Request:
    script: str  # or a model file
    args: list[str]
    output: str
    device: str
    overrides: dict[str, str]
    values: Literal["whole", "tiles", "none"]
    check: bool = False
    keeping: Choice = field(default_factory=Choice)
    progress: bool = False
    folder: str = "."  # its working directory
    breakpoints: list[str] = field(default_factory=list)
    debugged: bool = False  # a stop waits for the parent; without this it prints the state, and goes on
    until: tuple[int, int] | None = None  # an instant and its kernel: the only place at which it stops
    scratch: str = ""  # a private folder, for answers
    inputs: dict[str, str] = field(default_factory=dict)  # a .npy file for some of a model's inputs
    dims: dict[str, int] = field(default_factory=dict)
    save_outputs: str | None = None
    listing: str = ""  # where to list the files that the script used

    @property
    def format(self) -> Format | None:
        """`None` for a script."""
        return FORMATS.get(Path(self.script).suffix.lower())

    def encode(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def decode(text: str) -> "Request":
        fields = json.loads(text)
        keeping = {key: tuple(each) if isinstance(each, list) else each for key, each in fields.pop("keeping").items()}
        return Request(**fields, keeping=Choice(**keeping))  # type: ignore[arg-type]


#: The child's first line on the control channel once its trace exists. Anything else says why it does not.
READY = "ready"
#: The child's exit status when it refuses its files, even if that shows only after it has begun.
REFUSED = 2
