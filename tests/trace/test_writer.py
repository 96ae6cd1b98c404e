"""What `Writer` puts in a file, `Trace` reads back: afterwards, meanwhile, and after a kill."""

import contextlib
import sqlite3
import subprocess
import sys
import time

import pytest

import kprof
from kprof.trace import schema, spans
from kprof.trace.errors import TraceError
from kprof.trace.writer import Writer


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_every_column_of_every_table_comes_back(tmp_path):
    def value(at, hint):
        return {str: f"名'\"{at}", bytes: bytes([0, 255, at]), float | None: at / 3}.get(hint, 2**62 + at)

    kinds = [kind for kind in schema.TABLES if kind is not schema.Meta]
    rows = [kind(*(value(*field) for field in enumerate(kind.__annotations__.values()))) for kind in kinds]
    writer = Writer(tmp_path / "all.kprof")
    for row in rows:
        writer.put(row)
    writer.close("complete")
    with contextlib.closing(sqlite3.connect(writer.path)) as db:  # no run has such rows, so the reader refuses them
        stored = [db.execute(f"SELECT * FROM {schema.TABLES[kind]}").fetchall() for kind in kinds]
    assert stored == [[row] for row in rows]


def test_the_facts_of_a_run_come_back(handmade):
    trace = handmade(time_ps=1500, status="interrupted", target="a.py", device="d", topology=(2, 3, 4), values="none")
    assert (trace.target, trace.device, trace.topology, trace.values) == ("a.py", "d", (2, 3, 4), "none")
    assert (trace.time_ns, trace.status, trace.complete) == (1.5, "interrupted", False)


def test_more_rows_than_fit_one_statement(handmade):
    rows = [schema.Name(id, str(id)) for id in range(1, 40_001)]
    assert handmade(*rows).rows(schema.Name) == rows


def test_text_that_is_not_unicode_does_not_lose_the_trace(handmade):
    assert handmade(schema.Name(1, "caf\udce9")).rows(schema.Name) == [(1, "caf?")]


def test_a_source_is_embedded_once_and_outlives_its_file(tmp_path):
    script, writer = tmp_path / "model.py", Writer(tmp_path / "run.kprof")
    script.write_text("one\ntwo\n")
    ids = [writer.source_id((str(script), line)) for line in (2, 1, 2)]
    writer.close("complete")
    script.unlink()
    with kprof.open(writer.path) as trace:
        assert ids == [1, 2, 1]
        assert trace.location(1) == (str(script), 2)
        assert trace.rows(schema.File) == [(1, str(script), "one\ntwo\n")]


def test_launches_that_share_a_detail_each_see_their_own_times_and_line(handmade, row):
    rows = [(1, 0, 0, 5, 9, source_id, *[0] * 7) for source_id in (0, 7)]
    launches = [row(schema.Launch, id, detail_id=1, start_ps=100 * id, source_id=id) for id in (1, 2)]
    trace = handmade(*launches, schema.Chunk(1, 1, "spans", *spans.encode(rows)))
    found = [trace.detail(launch)[["start_ps", "end_ps", "source_id"]].tolist() for launch in trace.kernels]
    assert found == [[(105, 109, 1), (105, 109, 7)], [(205, 209, 2), (205, 209, 7)]]


def test_a_reader_follows_a_trace_that_is_being_written(tmp_path, row):
    writer, launch = Writer(tmp_path / "run.kprof"), row(schema.Launch, 1, name="k")
    with kprof.open(writer.path) as trace:
        assert (trace.status, trace.kernels) == ("running", [])
        writer.put(launch)
        eventually(lambda: trace.kernels == [launch])
        writer.put(launch._replace(end_ps=40))
        writer.time_ps = 40
        eventually(lambda: trace.refresh() and trace.time_ps == 40)
        assert [kernel.end_ps for kernel in trace.kernels] == [40]
        writer.close("complete")
        assert (trace.refresh(), trace.complete, trace.refresh()) == (True, True, False)


def test_a_snapshot_sees_one_commit_and_the_writer_loses_nothing(tmp_path):
    writer = Writer(tmp_path / "run.kprof")
    with kprof.open(writer.path) as trace:
        with trace.snapshot():
            assert trace.rows(schema.Name) == []
            writer.name_id("late")
            eventually((tmp_path / "run.kprof-journal").exists)  # the writer has begun its commit
            assert trace.rows(schema.Name) == []
        writer.close("complete")
        assert trace.rows(schema.Name) == [(1, "late")]


def test_a_killed_writer_leaves_its_commits_in_the_one_file(tmp_path):
    code = """if True:
        import os, pathlib, time
        from kprof.trace.writer import Writer
        writer = Writer(pathlib.Path("run.kprof"))
        writer.name_id("kept")
        commits = []
        writer.on_commit = lambda: commits.append(1)
        while len(commits) < 2:
            time.sleep(0.02)
        os._exit(9)
    """
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, timeout=60).returncode == 9
    assert [file.name for file in tmp_path.iterdir()] == ["run.kprof"]
    with kprof.open(tmp_path / "run.kprof") as trace:
        assert (trace.status, trace.rows(schema.Name)) == ("running", [(1, "kept")])


@pytest.mark.parametrize(("name", "cause"), [(".", "it is a folder"), ("none/run.kprof", "there is no folder")])
def test_a_path_that_cannot_be_written_is_refused(name, cause, tmp_path):
    with pytest.raises(TraceError, match=cause):
        Writer(tmp_path / name)


def test_a_reader_cannot_change_the_trace(handmade):
    with pytest.raises(TraceError, match="readonly"):
        handmade().select("DELETE FROM meta")
