"""A script's exception, shown with the script's own frames."""

import traceback
from types import TracebackType

from kprof.engine.core.errors import KprofError
from kprof.engine.core.site import is_own

# What kprof raises on purpose at a user's mistake. Anything else from its own frames is its own fault.
_DELIBERATE = (
    KprofError,
    ValueError,
    TypeError,
    LookupError,
    OverflowError,
    KeyboardInterrupt,
    OSError,
    SyntaxError,
    Warning,
)
_MACHINERY = ("kprof.", "simpy.", "contextlib.", "torch._ops.")
_NO_MEMORY = (
    "kprof: C++ read a tensor through its address while its values were on the device.\n"
    "Pass it torch.from_numpy(x.cpu().numpy()); see 'Sharing memory' in docs/pytorch.md.\n"
)


def format_error(error: BaseException) -> str:
    chain: dict[int, tuple[BaseException, TracebackType | None]] = {}
    link: BaseException | None = error
    while link is not None and id(link) not in chain:
        chain[id(link)] = link, link.__traceback__
        link.__traceback__ = _script_frames(link)
        link = link.__cause__ or link.__context__
    try:
        return "".join(traceback.format_exception(error)) + (
            _NO_MEMORY if "data is not allocated" in str(error) else ""
        )
    finally:
        for link, whole in chain.values():
            link.__traceback__ = whole


def _script_frames(error: BaseException) -> TracebackType | None:
    entries = []
    entry = error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    users = [e for e in entries if not f"{e.tb_frame.f_globals.get('__name__')}.".startswith(_MACHINERY)]
    if users and is_own(entries[-1].tb_frame) and not isinstance(error, _DELIBERATE):
        users += entries[entries.index(users[-1]) + 1 :]
    result = None
    for entry in reversed(users):
        result = TracebackType(result, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return result
