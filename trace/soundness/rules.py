"""What holds for the rows of every trace, as SQL. Types and ranges come from `schema`, so a new column has them too."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, get_args, get_type_hints

from kprof.trace import schema
from kprof.trace.soundness.documents import LARGEST, MOST_CUBES


class Rule(NamedTuple):
    table: str
    holds: str  # for each row; NULL counts as true
    otherwise: str


_SQL_TYPES = {int: "integer", float: "real", str: "text", bytes: "blob"}
_SIGNED = ("value", "initial")  # a signal's, which may be any 64 bits
_FLAGS = ("reads", "writes", "pinned", "setup", "estimated", "failed", "derived", "first_nan")
_MOST = dict.fromkeys(_FLAGS, 1) | {"chip": MOST_CUBES, "parts": MOST_CUBES, "part": MOST_CUBES, "line": 2**31}
_WITHIN_A_ROW = {
    "commands": [("kind != 'wait' OR signal_id + value IS NOT NULL", "waits for nothing")],
    "buffers": [("part < parts AND part < id", "is a part of no whole")],
    "regions": [("parent_id < id", "lies inside itself or a later one")],
    "chunks": [("stream IN ('spans', 'programs', 'tiles')", "is of no stream")],
    "launches": [("bound IN ('', 'compute', 'memory', 'link', 'launch')", "is bound by nothing known")],
    "queues": [("kind IN ('compute', 'copy')", "is of no kind")],
    "arenas": [("kind IN ('memory', 'host', 'compute', 'copy')", "is of no kind")],
    "findings": [("severity IN ('error', 'warning')", "is of no severity")],
}
# The table whose row a column names, if it is neither 0 nor NULL.
_NAMES = {
    "source_id": "sources",
    "file_id": "files",
    "parent_id": "regions",
    "region_id": "regions",
    "queue_id": "queues",
    "timeline_id": "signals",
    "signal_id": "signals",
    "released_by": "signal_changes",
    "command_id": "commands",
    "schedule_id": "schedules",
    "compiled_id": "compiled",
    "launch_id": "launches",
    "arena_id": "arenas",
    "memory_id": "arenas",
    "buffer_id": "buffers",
}
_OF_COMMAND = "(SELECT {} FROM commands AS c WHERE c.id = command_id)"

#: These hold between the rows of a complete run. They say why reading failed, and are never a reason not to read.
AGREEMENTS = (
    Rule("launches", f"{_OF_COMMAND.format('kind')} = 'launch'", "belongs to no launch command"),
    Rule("launches", f"{_OF_COMMAND.format('start_ps')} IS NOT NULL", "belongs to a command that never began"),
    Rule("launches", "start_ps >= (SELECT start_ps FROM launches AS l WHERE l.id = t.id - 1)", "is out of order"),
    Rule("commands", "start_ps IS NOT NULL OR end_ps IS NULL", "ends and never began"),
    Rule("commands", "start_ps >= (SELECT created_ps FROM signals AS s WHERE s.id = signal_id)", "precedes its signal"),
    Rule("commands", "signal_id != 0", "names no signal"),
    Rule("buffers", "(SELECT part FROM buffers AS b WHERE b.id = t.id - t.part) IS 0", "is a part of no whole"),
)


@functools.cache
def of_values(kind: Any, sealed: bool = False) -> tuple[Rule, ...]:
    """Those that a row keeps by itself, even in a run that was killed.

    A seal may be forged, so every bound holds with one too. Only a fraction in place of an integer then passes, which
    takes most of the time to rule out.
    """
    table = schema.TABLES[kind]
    found = [
        Rule(table, _typed(*column, sealed), f"has an impossible {column[0]}")
        for column in get_type_hints(kind).items()
    ]
    if "end_ps" in kind._fields:
        found.append(Rule(table, "end_ps >= start_ps", "ends before it starts"))
    return (*found, *(Rule(table, *rule) for rule in _WITHIN_A_ROW.get(table, ())))


def of_references(strictly: bool) -> Iterator[Rule]:
    """That ids name rows. A run that was cut short may lack a few. `strictly`, a needed id may not be 0."""
    for kind, table in schema.TABLES.items():
        for column, hint in get_type_hints(kind).items():
            if column in _NAMES:
                blank = "" if strictly and hint is int else f"{column} = 0 OR "
                there = f"{column} IS NULL OR EXISTS (SELECT 1 FROM {_NAMES[column]} AS o WHERE o.id = t.{column})"
                yield Rule(table, blank + there, f"has a {column} that is none of the {_NAMES[column]}")
    yield Rule("launches", "id = 1 OR EXISTS (SELECT 1 FROM launches AS l WHERE l.id = t.id - 1)", "follows a gap")


def first_broken(rules: tuple[Rule, ...]) -> str:
    """An expression for the index of the first rule that a row breaks, or NULL."""
    return f"CASE {' '.join(f'WHEN NOT ({rule.holds}) THEN {at}' for at, rule in enumerate(rules))} END"


def _typed(name: str, hint: Any, sealed: bool) -> str:
    base, *optional = get_args(hint) or [hint]
    holds = f"typeof(`{name}`) = '{_SQL_TYPES[base]}'"
    if base is int and name not in _SIGNED:
        within = f"+`{name}` BETWEEN {int(name == 'id')} AND {_MOST.get(name, LARGEST)}"  # which no text or blob is
        if sealed:
            return within if optional else f"({within}) IS TRUE"
        holds += f" AND {within}"
    if base is float:
        holds += f" AND abs(`{name}`) < 9e999"
    return f"`{name}` IS NULL OR {holds}" if optional else holds
