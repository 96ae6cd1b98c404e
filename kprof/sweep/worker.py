"""A point on a worker of a cluster: its files are laid out in a temporary folder, as they lie on the user's disk."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

from kprof.session.request import Request
from kprof.sweep.process import Workplace

_HINT = "; a file or a folder that the script needs is sent with --include PATH"
_MISSING = ("FileNotFoundError", "ModuleNotFoundError", "No such file", "not found", "does not exist")


def run(order: str, contents: Sequence[bytes], jobs: int, abandoned: Callable[[], bool]) -> tuple[str, bytes | None]:
    """`order` is JSON, as `cluster` writes it. Gives the outcome as JSON, and the trace if it is to be kept."""
    fields = json.loads(order)
    request, paths = Request.decode(fields["request"]), fields["paths"]
    with Workplace() as place:
        root = str(place.folder / "disk")
        os.makedirs(root + request.folder)
        for path, content in zip(paths, contents, strict=True):
            os.makedirs(os.path.dirname(root + path), exist_ok=True)
            with open(root + path, "wb") as file:
                file.write(content)
        outcome = place.run(_moved(request, root, paths), jobs, fields["timeout_s"], abandoned)
        cause = outcome.cause.replace(root, "")
        if outcome.status == "error" and any(sign in cause for sign in _MISSING):
            cause += _HINT
        # Only what was sent can be compared with the user's files. A file that was not found here may be there.
        reads = {path.removeprefix(root): each for path, each in outcome.reads.items() if path.startswith(root)}
        trace = place.trace.read_bytes() if fields["keep"] and place.trace.exists() else None
        return json.dumps(asdict(replace(outcome, cause=cause, reads=reads))), trace


def _moved(request: Request, root: str, paths: Sequence[str]) -> Request:
    """Relative paths hold as they are. An absolute one leads under `root`, if it is to something that was sent."""

    def moved(path: str) -> str:
        whole = os.path.normpath(path)
        is_sent = os.path.isabs(path) and any(each == whole or each.startswith(whole + os.sep) for each in paths)
        return root + whole if is_sent else path

    def argument(word: str) -> str:
        flag, equals, value = word.partition("=")
        return moved(word) if os.path.isabs(word) else flag + equals + moved(value)

    return replace(
        request,
        folder=root + request.folder,
        script=moved(request.script),
        device=moved(request.device),
        inputs={name: moved(path) for name, path in request.inputs.items()},
        args=list(map(argument, request.args)),
    )
