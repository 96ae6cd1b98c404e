import contextlib
import itertools
import runpy
import shutil
import sqlite3
from pathlib import Path

import pytest

import kprof
from kprof.trace import schema, spans
from kprof.trace.writer import Writer

HERE = Path(__file__).parent


def traced(name, tmp_path_factory):
    """The trace of a script of this folder, on two chips of two cubes of two PEs."""
    path = tmp_path_factory.mktemp(name) / f"{name}.kprof"
    with kprof.capture(path, overrides={"chips": 2, "cubes": 2, "pes": 2}) as run:
        runpy.run_path(str(HERE / f"{name}.py"), run_name="__main__")
    return run.trace


@pytest.fixture(scope="session")
def busy(tmp_path_factory):
    with traced("busy", tmp_path_factory) as trace:
        yield trace


@pytest.fixture(scope="session")
def spread(tmp_path_factory):
    with traced("spread", tmp_path_factory) as trace:
        yield trace


@pytest.fixture(scope="session")
def crowded(tmp_path_factory):
    with traced("crowded", tmp_path_factory) as trace:
        yield trace


@pytest.fixture(scope="session")
def chop():
    """Opens the same run with three rows to a chunk, as a far larger grid would have many chunks."""

    def chopped(trace):
        path = shutil.copy(trace.path, trace.path.with_name("chopped.kprof"))
        with contextlib.closing(sqlite3.connect(path)) as db, db:
            db.execute("DELETE FROM chunks")
            for chunk in trace.rows(schema.Chunk):
                rows = spans.decode(chunk.data, chunk.rows)
                for at in range(0, len(rows), 3):
                    piece = (chunk.detail_id, chunk.stream, *spans.encode(rows[at : at + 3].tolist()))
                    db.execute("INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?, ?, ?)", piece)
        return kprof.open(path)

    return chopped


@pytest.fixture(scope="session")
def chopped(busy, chop):
    with chop(busy) as trace:
        yield trace


@pytest.fixture(scope="session")
def busy_line():
    """The number of the line of `busy.py` that holds some text."""
    lines = (HERE / "busy.py").read_text().splitlines()
    return lambda text: next(number for number, line in enumerate(lines, 1) if text in line)


@pytest.fixture(scope="session")
def row():
    """Makes a row of a schema class, with the least that a trace may hold in the fields that are not given."""
    least = {
        schema.Queue: {"kind": "compute"},
        schema.Arena: {"kind": "memory"},
        schema.Buffer: {"shape": "[]"},
        schema.Finding: {"severity": "error", "source_ids": "[]"},
    }

    def make(of, id, **fields):
        blank = {name: {int: 0, str: ""}.get(hint) for name, hint in of.__annotations__.items()}
        return of(**blank | of._field_defaults | least.get(of, {}) | {"id": id} | fields)

    return make


@pytest.fixture
def handmade(tmp_path):
    """Writes a trace that holds just the given rows, and opens it."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def make(*rows, time_ps=0, status="complete", **facts):
            writer = Writer(tmp_path / f"made{next(numbers)}.kprof", **{"target": "m.py", "device": "npu"} | facts)
            writer.time_ps = time_ps
            for row in rows:
                writer.put(row)
            writer.close(status)
            return stack.enter_context(kprof.open(writer.path))

        yield make


@pytest.fixture(scope="session")
def perfetto_sql():
    if not shutil.which("node"):
        pytest.skip("Perfetto's trace processor runs under Node, and there is no `node` on the PATH")
    return runpy.run_path(str(HERE / "perfetto_sql.py"))["query"]
