"""Writing a trace: rows are put in memory and committed by a background thread."""

import contextlib
import json
import linecache
import os
import sqlite3
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from kprof.trace import schema
from kprof.trace.errors import TraceError
from kprof.trace.soundness.seal import seal

_COMMIT_SECONDS = 0.25


class Recorder:
    """Hands out ids and interns sources and names. On its own it keeps no rows, for untraced runs."""

    def __init__(self) -> None:
        self.time_ps = 0  # how far the run has come
        self._counts: Counter[object] = Counter()
        self._files: dict[str, int] = {}
        self._sources: dict[tuple[str, int], int] = {}
        self._lines: list[tuple[str, int] | None] = [None]
        self._names: dict[str, int] = {}
        self._notes: list[str] = []

    def next_id(self, of: object) -> int:
        """The next id for a row class, or for any other key."""
        self._counts[of] += 1
        return self._counts[of]

    def count(self, of: object) -> int:
        return self._counts[of]

    def put(self, row: tuple[Any, ...]) -> None:
        """Add a row, or replace the one with its id."""

    def mute(self) -> None:
        """Record nothing more. It is for a forked copy of the process, which shares the run's file."""
        self.put = lambda row: None  # type: ignore[method-assign]

    def describe(self, **facts: object) -> None:
        """Record facts about the run."""
        for key, value in facts.items():
            self.put(schema.Meta(key, json.dumps(value)))

    def note(self, text: str) -> None:
        """Add to what a reader of the figures has to know. The same note is kept once."""
        if text not in self._notes:
            self._notes.append(text)
            self.describe(notes=self._notes)

    def source_id(self, where: tuple[str, int]) -> int:
        """The id of a path and line. The file is embedded when it is first named."""
        known = self._sources.get(where)
        if known is None:
            path, line = where
            if path not in self._files:
                self._files[path] = self.next_id(schema.File)
                linecache.checkcache(path)
                self.put(schema.File(self._files[path], path, "".join(linecache.getlines(path))))
            known = self._sources[where] = self.next_id(schema.Source)
            self._lines.append(where)
            self.put(schema.Source(known, self._files[path], line))
        return known

    def embeds(self, path: str) -> bool:
        return path in self._files

    def line(self, source_id: int) -> tuple[str, int] | None:
        return self._lines[source_id]

    def name_id(self, text: str) -> int:
        known = self._names.get(text)
        if known is None:
            known = self._names[text] = self.next_id(schema.Name)
            self.put(schema.Name(known, text))
        return known


def check_writable(path: Path) -> None:
    """Raise `TraceError` if a file cannot be made at `path`. Nothing that is there is touched."""
    try:
        if path.is_dir():
            problem = "it is a folder"
        elif path.exists() and not path.is_file():
            problem = "it is not a regular file"
        elif path.exists() and not os.access(path, os.W_OK):
            problem = "the file is read-only"
        elif not path.parent.is_dir():
            problem = f"there is no folder {path.parent}"
        else:
            partial_path(path).touch()
            return partial_path(path).unlink()
    except OSError as error:
        problem = str(error.strerror)
    raise TraceError(f"cannot write {path}: {problem}")


def partial_path(path: Path) -> Path:
    """Where a file is built before it takes the place of `path`."""
    return path.with_name(f".{path.name}.{os.getpid()}.part")


class Writer(Recorder):
    """A recorder that writes a `.kprof` file, which others can read while it grows.

    `on_commit` is called from the writer's thread after each commit.
    """

    def __init__(self, path: Path, **facts: object) -> None:
        super().__init__()
        check_writable(path)
        _check_replaceable(path)
        self.path = path = path.resolve()
        self.on_commit: Callable[[], None] = lambda: None
        self._dirty: dict[tuple[type, object], tuple[Any, ...]] = {}
        self._withdrawn: list[tuple[type, object]] = []
        self._lock, self._committing = threading.Lock(), threading.Lock()
        self._committed_ps = -1
        self._closing = threading.Event()
        self.describe(status="running", **facts)
        try:
            self._create()
            self._db = _connect(path)
        except (OSError, sqlite3.Error) as error:
            raise TraceError(f"cannot write {path}: {error}") from None
        self._thread = threading.Thread(target=self._keep_committing, name="kprof-trace", daemon=True)
        self._thread.start()

    def put(self, row: tuple[Any, ...]) -> None:
        with self._lock:
            self._dirty[type(row), row[0]] = row

    @contextlib.contextmanager
    def provisionally(self, rows: Sequence[tuple[Any, ...]]) -> Iterator[None]:
        """Commit everything now, with rows that are only there during the block."""
        try:
            for row in rows:
                self.put(row)
            with contextlib.suppress(sqlite3.Error):
                self._commit(self._db)
            yield
        finally:
            with self._lock:
                self._withdrawn += [(type(row), row[0]) for row in rows]

    def close(self, status: str, error: str = "") -> None:
        """Write what is left, with how the run ended: `complete`, `failed` or `interrupted`."""
        self._closing.set()
        self._thread.join()
        self.describe(status=status, error=error)
        try:
            self._commit(self._db)
        except sqlite3.Error as cause:
            raise TraceError(f"cannot finish writing {self.path}: {cause}") from None
        finally:
            self._db.close()
        seal(self.path)

    def _create(self) -> None:
        """Put a valid, empty trace in place in one step, so that no reader sees half a schema."""
        partial = partial_path(self.path)
        try:
            with contextlib.closing(_connect(partial)) as db:
                db.executescript(schema.definition())
                self._commit(db)
            # A journal left by a killed run would be rolled back into the new file.
            self.path.with_name(self.path.name + "-journal").unlink(missing_ok=True)
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)

    def _keep_committing(self) -> None:
        while not self._closing.wait(_COMMIT_SECONDS):
            # The rows stay in memory if this fails, and `close` reports a failure that lasts.
            with contextlib.suppress(sqlite3.Error):
                self._commit(self._db)
            self.on_commit()

    def _commit(self, db: sqlite3.Connection) -> None:
        with self._committing:
            if self.time_ps != self._committed_ps:
                self._committed_ps = self.time_ps
                self.describe(time_ps=self._committed_ps)
            with self._lock:
                batch, withdrawn, self._dirty, self._withdrawn = self._dirty, self._withdrawn, {}, []
            try:
                try:
                    _write(db, batch.values(), withdrawn)
                except UnicodeEncodeError:
                    _write(db, map(_without_surrogates, batch.values()), withdrawn)
            except (sqlite3.Error, KeyboardInterrupt):
                with self._lock:
                    self._dirty, self._withdrawn = batch | self._dirty, withdrawn + self._withdrawn
                raise


def _check_replaceable(path: Path) -> None:
    """A slip in an output's name must not cost a file that is no trace."""
    if path.suffix != ".kprof" and path.is_file() and path.stat().st_size:
        with contextlib.suppress(OSError), path.open("rb") as file:
            if file.read(72)[68:] == schema.APPLICATION_ID.to_bytes(4, "big"):
                return
        raise TraceError(f"will not replace {path}, which is not a trace; remove it, or choose another output")


def _connect(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=30, check_same_thread=False, cached_statements=0)
    db.execute("PRAGMA synchronous = OFF")  # a trace must outlive its process, not a power cut
    return db


def _write(db: sqlite3.Connection, rows: Iterable[tuple[Any, ...]], withdrawn: list[tuple[type, object]]) -> None:
    tables: dict[type, list[tuple[Any, ...]]] = defaultdict(list)
    for row in rows:
        tables[type(row)].append(row)
    with db:
        for kind, group in tables.items():
            # Many rows to a statement: each statement gives up the interpreter's lock, and a busy script
            # keeps it for milliseconds before it comes back.
            width = len(group[0])
            step = min(db.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER), 32_000) // width
            for at in range(0, len(group), step):
                part = group[at : at + step]
                marks = ",".join([f"({','.join('?' * width)})"] * len(part))
                values = [value for row in part for value in row]
                db.execute(f"INSERT OR REPLACE INTO {schema.TABLES[kind]} VALUES {marks}", values)
        for kind, id in withdrawn:
            db.execute(f"DELETE FROM {schema.TABLES[kind]} WHERE id = ?", (id,))


def _without_surrogates(row: tuple[Any, ...]) -> tuple[Any, ...]:
    """Names and paths may hold bytes that are not UTF-8, which SQLite refuses."""
    return type(row)(*(v.encode(errors="replace").decode() if isinstance(v, str) else v for v in row))
