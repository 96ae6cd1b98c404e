"""All that a query can name: the views, and then the stored tables, with the types that `schema` gives them."""

import textwrap
from typing import Any, NamedTuple, get_args, get_type_hints

from kprof.trace import schema
from kprof.trace.errors import QueryError
from kprof.trace.query.meanings import SHARED, STORED
from kprof.trace.query.views import VIEWS, Column

TYPE_NAMES = {int: "integer", float: "real", str: "text", bytes: "blob"}
_WIDTH = 100


class Entry(NamedTuple):
    about: str  # what one row is
    columns: tuple[Column, ...]


def _stored(kind: Any, name: str) -> Entry:
    about, own = STORED.get(name, ("", {}))
    hints, meanings = get_type_hints(kind).items(), SHARED | own
    return Entry(about, tuple(Column(key, (get_args(hint) or [hint])[0], meanings.get(key, "")) for key, hint in hints))


_KINDS = {name: kind for kind, name in schema.TABLES.items()}
TABLES = {name: Entry(view.about, view.columns) for name, view in VIEWS.items()} | {
    name: _stored(_KINDS[name], name) for name in (*STORED, *_KINDS)
}


def entry(name: str) -> Entry:
    if name not in TABLES:
        raise QueryError(f"no such table: {name!r:.80}\n{names()}")
    return TABLES[name]


def names() -> str:
    return _wrapped(f"Tables: {', '.join(TABLES)}")


def column_names(name: str) -> str:
    return _wrapped(f"Columns of {name}: {', '.join(column.name for column in TABLES[name].columns)}")


def overview() -> str:
    """Each table with the names of its columns."""
    indent = " " * (max(map(len, TABLES)) + 2)
    return "".join(
        f"{name:<{len(indent)}}{about.replace('`', '')}\n"
        f"{_wrapped(indent + '  ' + ', '.join(column.name for column in columns), indent + '  ')}\n"
        for name, (about, columns) in TABLES.items()
    )


def page(chosen: list[str]) -> str:
    """Tables in Markdown, as `docs/tables.md` has them."""
    lines = []
    for name in chosen:
        about, columns = TABLES[name]
        lines += [f"## {name}", "", f"A row is {about}.", "", "| Column | Type | Meaning |", "|---|---|---|"]
        lines += [*(f"| `{each.name}` | {TYPE_NAMES[each.type]} | {each.meaning} |" for each in columns), ""]
    return "\n".join(lines)


def _wrapped(line: str, indent: str = "  ") -> str:
    return textwrap.fill(line, _WIDTH, subsequent_indent=indent)
