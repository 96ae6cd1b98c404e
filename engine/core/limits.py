"""How large things may get. Each limit is far above real use, and is there to stop what has run away."""

from kprof.engine.core.errors import KprofError

PROGRAMS = 1 << 24  # in one launch
COMMANDS = 1 << 28  # PE commands and waits in one launch
GRAPH_DEPTH = 500_000  # ops that have not run, each on the result of the last
REGION_DEPTH = 256
TRACE_BYTES = 16 << 30  # unless the user sets another; detail stops at half of it


class LimitError(KprofError, ValueError):
    """Something is larger than kprof allows. The message has the limit, and what to do."""

    __module__ = "kprof"


def too_many_programs(kernel: str, programs: object) -> LimitError:
    count = f"{programs:,}" if isinstance(programs, int) else programs
    return LimitError(
        f"kernel {kernel}: a grid of {count} programs is past the limit of {PROGRAMS:,}; "
        "give each program a larger block, or a loop"
    )


def check_programs(kernel: str, programs: int) -> None:
    if programs > PROGRAMS:
        raise too_many_programs(kernel, programs)
