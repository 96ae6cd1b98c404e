"""Ways to damage or forge a trace."""

import contextlib
import json
import sqlite3
from pathlib import Path

import numpy as np
from choices import Choices

from kprof.trace import schema, spans
from kprof.trace.errors import TraceError

ESCAPE = "\x1b]0;owned\x07\x9b2J"
NUMBERS = (0, 1, 2, 3, 7, 40, -1, 255, 4096, 65_536, 10**6, 10**7, 2**31, 2**40, 2**61, 2**62 - 1, 2**63 - 1, -(2**63))
WORDS = ("", ESCAPE, "[/b]", "a\0b", "x" * 3000, "/" * 200, "object", "O64", "f0", "V64", "wait", "launch", "host")
DOCUMENTS = (
    *(None, True, 1.5, float("nan"), 10**400, 10**30, "\ud800", ESCAPE, [], {}, [[]], [0], [9999], [2**40, 2**20]),
    *([1] * 60, [0, 2**61], [1, 1, 1], [1, 1, 65_536], [64, 64, 1], [[0, 99, 5]], {ESCAPE: 1}, {ESCAPE: ESCAPE}),
    *([ESCAPE] * 3, "running", "failed", "measured", f'  File "{ESCAPE}\ud800", line 1', *NUMBERS),
)
VALUES = (None, 1.5, float("inf"), b"", b"\xff" * 9, "[" * 5000, *WORDS, *NUMBERS, *map(json.dumps, DOCUMENTS))
STATEMENTS = (
    "DROP TABLE {table}",
    "DELETE FROM {table}",
    "DROP INDEX {table}_0",
    "ALTER TABLE {table} DROP COLUMN `{column}`",
    "ALTER TABLE {table} RENAME COLUMN `{column}` TO other",
    "ALTER TABLE {table} ADD COLUMN other AS (zeroblob(999999999))",
    "CREATE TRIGGER other AFTER UPDATE ON {table} BEGIN DELETE FROM meta; END",
    "ALTER TABLE {table} RENAME TO old; CREATE VIEW {table} AS "
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT old.* FROM n, old",
    "DROP TABLE {table}; CREATE VIRTUAL TABLE {table} USING fts5(`{column}`)",
    "PRAGMA writable_schema = ON; UPDATE sqlite_master SET rootpage = rootpage + 1 WHERE tbl_name = '{table}'",
    "PRAGMA user_version = 1",
    "PRAGMA user_version = 2",
    "ANALYZE",
)


def change_rows(path: Path, choices: Choices) -> None:
    """Through SQLite, so that the pages stay whole."""
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("PRAGMA synchronous = OFF")
        db.execute("PRAGMA journal_mode = OFF")
        db.set_progress_handler(lambda: True, 1_000_000)  # a table may by now be a view without end
        for _ in range(1 + choices.below(3)):
            with contextlib.suppress(
                sqlite3.Error, TraceError, ValueError, TypeError
            ):  # an earlier change is in the way
                choices.of((_plausible, _plausible, _plausible, _any_value, _delete, _fact, _chunk, _schema))(
                    db, choices
                )


def change_bytes(path: Path, choices: Choices) -> None:
    data = bytearray(path.read_bytes())
    page = int.from_bytes(data[16:18], "big")
    for _ in range(1 + choices.below(4)):
        start, other = (choices.below(len(data) // page) * page for _ in range(2))
        # A page has its header at the start and its rows at the end, and is often empty between.
        at = start + choices.of((choices.below(page), choices.below(128), page - 1 - choices.below(256)))
        if way := choices.below(8):
            data[at] ^= 1 << choices.below(8) if way > 2 else choices.below(256)
        else:
            data[start : start + page] = choices.of((bytes(page), data[other : other + page]))
    path.write_bytes(data if choices.below(16) < 15 else data[: choices.below(len(data))])


def _some_rows(db: sqlite3.Connection, choices: Choices) -> tuple[type, str, str]:
    kind, table = choices.of(list(schema.TABLES.items()))
    ids = [id for (id,) in db.execute(f"SELECT rowid FROM {table} ORDER BY 1")] or [0]
    return kind, table, f"rowid = {choices.of(ids)}" if choices.below(3) else "1"


def _plausible(db: sqlite3.Connection, choices: Choices) -> None:
    """A value of the right type, which gets further."""
    kind, table, where = _some_rows(db, choices)
    column, hint = choices.of(list(kind.__annotations__.items()))
    options = {str: (*WORDS, *map(json.dumps, DOCUMENTS)), int: NUMBERS, bytes: (b"", b"\xff" * 8)}
    value = choices.of(options.get(hint, (None, *NUMBERS)))
    db.execute(f"UPDATE {table} SET `{column}` = ? WHERE {where}", (value,))


def _any_value(db: sqlite3.Connection, choices: Choices) -> None:
    kind, table, where = _some_rows(db, choices)
    db.execute(f"UPDATE {table} SET `{choices.of(kind._fields)}` = ? WHERE {where}", (choices.of(VALUES),))


def _delete(db: sqlite3.Connection, choices: Choices) -> None:
    _, table, where = _some_rows(db, choices)
    db.execute(f"DELETE FROM {table} WHERE {where}")


def _schema(db: sqlite3.Connection, choices: Choices) -> None:
    kind, table = choices.of(list(schema.TABLES.items()))
    db.executescript(choices.of(STATEMENTS).format(table=table, column=choices.of(kind._fields)))


def _fact(db: sqlite3.Connection, choices: Choices) -> None:
    """A whole fact, or a part of one."""

    def changed(value: object) -> object:
        if not (isinstance(value, dict | list) and value and choices.below(4)):
            return choices.of(DOCUMENTS)
        key = choices.of(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = changed(value[key])
        return value

    facts = dict.fromkeys(("notes", "host_fallbacks", "residents", "command", "inputs"), "null")
    key, text = choices.of(sorted((facts | dict(db.execute("SELECT * FROM meta WHERE key NOT NULL"))).items(), key=str))
    db.execute("REPLACE INTO meta VALUES (?, ?)", (key, json.dumps(changed(json.loads(text)))))


def _chunk(db: sqlite3.Connection, choices: Choices) -> None:
    """Packed again, so that its size, times and checksum are right."""
    id, data, count = choices.of(db.execute("SELECT id, data, `rows` FROM chunks").fetchall() or [(0, b"", 0)])
    rows = spans.decode(data, count)
    where = choices.below(count) if choices.below(2) else slice(None)
    rows[choices.of(spans.COLUMNS)][where] = choices.of((*NUMBERS, *spans.Kind))
    packed = spans.encode(np.array(rows.tolist()))
    db.execute("UPDATE chunks SET start_ps = ?, end_ps = ?, `rows` = ?, data = ? WHERE id = ?", (*packed, id))
