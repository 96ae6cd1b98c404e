import contextlib
import errno
import gzip
import json
import shutil
import sqlite3
import threading

import pytest

import kprof
from kprof.trace import schema, spans
from kprof.trace.errors import TraceError
from kprof.trace.export import check_target, chrome, export
from kprof.trace.spans import Kind
from kprof.trace.writer import Writer


@pytest.fixture
def exported(tmp_path):
    """The name, start and duration, in microseconds, of a trace's slices in one category."""

    def slices(trace, category):
        export(trace, tmp_path / "out.json")
        events = json.loads((tmp_path / "out.json").read_bytes())["traceEvents"]
        return [(event["name"], event["ts"], event.get("dur")) for event in events if event.get("cat") == category]

    return slices


@pytest.mark.parametrize(
    ("name", "cause"),
    [("out.txt", "must end in .pftrace"), ("out.json.gz", "must end in"), ("none/out.json", "no folder")],
)
def test_a_bad_target_is_refused(name, cause, tmp_path):
    with pytest.raises(TraceError, match=cause):
        check_target(tmp_path / name)


def test_checking_a_target_leaves_nothing(tmp_path):
    check_target(tmp_path / "OUT.PFTRACE.GZ")
    assert not list(tmp_path.iterdir())


def test_the_trace_itself_is_never_overwritten(busy, tmp_path):
    path = shutil.copy(busy.path, tmp_path / "run.json")
    (tmp_path / "link.json").symlink_to(path)
    for opened in (path, tmp_path / "link.json"):
        with kprof.open(opened) as trace, pytest.raises(TraceError, match="the trace itself"):
            export(trace, path)
    assert path.read_bytes() == busy.path.read_bytes()


def test_a_damaged_trace_leaves_an_earlier_export_alone(busy, tmp_path, monkeypatch):
    path, target = shutil.copy(busy.path, tmp_path), tmp_path / "out.pftrace"
    target.write_text("earlier")
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute(
            "UPDATE chunks SET data = substr(data, 1, 30) "
            "WHERE id = (SELECT max(id) FROM chunks WHERE stream = 'spans')"
        )
    monkeypatch.setattr("kprof.trace.soundness.guard.AUDITED_BYTES", 0)  # or it would not even open
    with kprof.open(path) as trace, pytest.raises(TraceError, match="damaged"):
        export(trace, target)
    assert target.read_text() == "earlier"
    assert sorted(file.name for file in tmp_path.iterdir()) == ["busy.kprof", "out.pftrace"]


def test_a_full_disk_is_named(busy, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(chrome, "_label", fail)
    with pytest.raises(TraceError, match=r"cannot write .*out\.json: No space left"):
        export(busy, tmp_path / "out.json")
    assert not list(tmp_path.iterdir())


def test_equal_runs_give_equal_files_and_gzip_holds_the_plain_one(busy, tmp_path):
    paths = [tmp_path / name for name in ("a.pftrace", "b.pftrace.gz", "c.pftrace.gz")]
    for path in paths:
        export(busy, path)
    plain, packed, again = (path.read_bytes() for path in paths)
    assert packed == again
    assert gzip.decompress(packed) == plain


def test_a_growing_trace_is_exported_as_of_one_commit_and_does_not_stall(exported, row, tmp_path, monkeypatch):
    writer, committed = Writer(tmp_path / "live.kprof"), threading.Semaphore(0)
    writer.on_commit = committed.release
    label = chrome._label

    def commit(new):
        writer.put(new)
        while not trace.rows(type(new)):
            assert committed.acquire(timeout=10)

    def grow_meanwhile(what):
        commit(row(schema.Finding, 1, kind="late", source_ids="[]"))
        return label(what)

    with kprof.open(writer.path) as trace:
        commit(row(schema.HostSpan, 1, name="early", end_ps=1_000_000))
        monkeypatch.setattr(chrome, "_label", grow_meanwhile)
        assert exported(trace, "finding") == []
        assert exported(trace, "finding") == [("late", 0, None)]
    writer.close("complete")


def test_a_region_that_is_interrupted_has_a_span_for_each_run(handmade, row, exported):
    rows = [row(schema.Queue, 1), schema.Region(1, None, "a", "a"), schema.Region(2, 1, "b", "a/b")]
    for id, region_id in enumerate([2, 1, 2, None, 2], 1):
        times = {"start_ps": id * 10**6, "end_ps": (id + 1) * 10**6}
        rows += [
            row(schema.Command, id, queue_id=1),
            row(schema.Launch, id, command_id=id, region_id=region_id, **times),
        ]
    assert exported(handmade(*rows), "region") == [("a", 1, 3), ("b", 1, 1), ("b", 3, 1), ("a", 5, 1), ("b", 5, 1)]


def killed_in_a_kernel(handmade, row, pe):
    wait = (Kind.WAIT_GEMM, pe, 0, 10**6, 3 * 10**6, 0, 0, -1, 0, 0, 0, 0, 0)
    chunk = schema.Chunk(1, 1, "spans", *spans.encode([wait]))
    return handmade(row(schema.Launch, 1, detail_id=1, start_ps=10**6), chunk, status="running")


def test_a_wait_is_kept_when_the_run_was_killed_before_its_program_ended(handmade, row, exported):
    assert exported(killed_in_a_kernel(handmade, row, pe=0), "pe wait") == [("wait for GEMM", 2, 2)]


def test_a_command_on_a_pe_that_does_not_exist_is_damage(handmade, row, exported):
    with pytest.raises(TraceError, match="damaged: chunk 1"):
        exported(killed_in_a_kernel(handmade, row, pe=1), "pe wait")
