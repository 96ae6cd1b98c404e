"""What the command line asks of the child process that runs a script."""

import json
from dataclasses import asdict, dataclass, field
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Request:
    script: str
    args: list[str]
    output: str
    device: str
    overrides: dict[str, str]
    values: Literal["whole", "tiles", "none"]
    progress: bool = False
    folder: str = "."  # its working directory
    breakpoints: list[str] = field(default_factory=list)
    debugged: bool = False  # a stop waits for the parent; without this it prints the state, and goes on
    until: tuple[int, int] | None = None  # an instant and its kernel: the only place at which it stops
    scratch: str = ""  # a private folder, for answers

    def encode(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def decode(text: str) -> "Request":
        return Request(**json.loads(text))


#: The child's first line on the control channel once its trace exists. Any other line says why it does not.
READY = "ready"
