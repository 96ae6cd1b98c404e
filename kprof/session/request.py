"""What the command line asks of the child process that runs a script."""

import json
from dataclasses import asdict, dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Request:
    script: str
    args: list[str]
    output: str
    device: str
    overrides: dict[str, str]
    values: Literal["whole", "tiles", "none"]
    progress: bool

    def encode(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def decode(text: str) -> "Request":
        return Request(**json.loads(text))


#: The child's first line on the control channel once its trace exists. Any other line says why it does not.
READY = "ready"
