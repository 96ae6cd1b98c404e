"""What Perfetto's own trace processor finds in each export, against the rows of the trace."""

import contextlib
import math
from collections import Counter, defaultdict
from fractions import Fraction
from types import SimpleNamespace

import pytest

import kprof
from kprof.trace import schema, spans, totals
from kprof.trace.export import export, protobuf, timeline
from kprof.trace.spans import Kind

QUERIES = (
    "SELECT name FROM stats WHERE value AND name NOT GLOB '*_duration_ns' AND name != 'json_display_time_unit'",
    "SELECT id, ts, dur, category, name, parent_id, track_id, arg_set_id FROM slice ORDER BY ts, depth, id",
    "SELECT arg_set_id, key, int_value, string_value FROM args WHERE key GLOB 'debug.*' OR key GLOB 'args.*'",
    "SELECT t.id, t.parent_id, coalesce(process.name || ' / ' || thread.name, t.name) AS name FROM track AS t "
    "LEFT JOIN thread_track USING (id) LEFT JOIN thread USING (utid) LEFT JOIN process USING (upid)",
    "SELECT slice_out, slice_in FROM flow",
    "SELECT name, ts, value FROM counter JOIN track ON track.id = track_id ORDER BY counter.id",
)


def ns(time_ps):
    return math.floor(Fraction(time_ps, 1000) + Fraction(1, 2))


def interval(row):
    return ns(row.start_ps), ns(row.end_ps) - ns(row.start_ps)


def load(perfetto_sql, path):
    """The processor's tables, in a form that is the same for both formats."""
    complaints, slices, args, tracks, flows, samples = perfetto_sql(path, *QUERIES)
    tracks = {track["id"]: track for track in tracks}

    def full_name(id):
        name, parent = tracks[id]["name"], tracks[id]["parent_id"]
        return name if parent is None else f"{full_name(parent)} / {name}"

    arg_sets, counters = defaultdict(dict), defaultdict(list)
    for arg in args:
        arg_sets[arg["arg_set_id"]][arg["key"].partition(".")[2]] = arg["string_value"] or arg["int_value"]
    for sample in samples:
        counters[sample["name"].removesuffix(" value")].append((sample["ts"], sample["value"]))
    found = {row["id"]: SimpleNamespace(**row, args=arg_sets[row["arg_set_id"]]) for row in slices}
    for piece in found.values():
        piece.track = full_name(piece.track_id).split(" (simulated) / ")[-1]
        piece.parent = found.get(piece.parent_id)
    return SimpleNamespace(
        complaints=complaints,
        of=lambda *categories: [piece for piece in found.values() if piece.category in categories],
        flows=[(found[flow["slice_out"]], found[flow["slice_in"]]) for flow in flows],
        counters=counters,
    )


@pytest.fixture(scope="module", params=["whole.pftrace", "whole.json", "in-pieces.pftrace.gz"])
def seen(request, perfetto_sql, busy, chopped, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / request.param
    with pytest.MonkeyPatch.context() as patch:
        if in_pieces := "in-pieces" in path.name:  # every boundary that only a long run would cross
            patch.setattr(protobuf, "_FLUSH_EVENTS", 5)
            patch.setattr(protobuf, "_REMEMBERED_LABELS", 7)
            patch.setitem(timeline.__globals__, "_PAGE_ROWS", 2)
        export(chopped if in_pieces else busy, path)
    return load(perfetto_sql, path)


def test_nothing_is_dropped(seen):
    assert seen.complaints == []


def test_kernels_have_their_names_times_and_arguments(seen, busy):
    kernels = sorted(seen.of("kernel"), key=lambda piece: piece.args["number"])
    assert [(k.name, k.ts, k.dur, k.parent) for k in kernels] == [(k.name, *interval(k), None) for k in busy.kernels]
    for piece, launch in zip(kernels, busy.kernels, strict=True):
        for key in ("region", "flops", "bytes", "bound", "tiling"):
            assert piece.args.get(key, "") == getattr(launch, key)


def test_a_kernel_is_on_its_queue_and_names_its_line(seen, busy_line):
    found = {piece.name: (piece.track, piece.args["source"]) for piece in seen.of("kernel")}
    assert found["softmax"] == ("Queues / compute", f"busy.py:{busy_line('softmax')}")
    assert found["blend"] == ("Queues / left", f"busy.py:{busy_line('launch(blend')}")


def test_every_queue_command_and_host_span_is_there(seen, busy):
    queues = {queue.id: f"Queues / {queue.name}" for queue in busy.rows(schema.Queue)}
    expected = [(queues[row.queue_id], row.name, *interval(row)) for row in busy.rows(schema.Command)]
    expected += [("Host", row.name, *interval(row)) for row in busy.rows(schema.HostSpan)]
    found = seen.of("kernel", "copy", "wait", "signal", "barrier", "host")
    assert Counter((piece.track, piece.name, piece.ts, piece.dur) for piece in found) == Counter(expected)


def test_a_flow_goes_from_each_change_to_the_end_of_each_wait_that_it_released(seen, busy):
    waits = [row for row in busy.rows(schema.Command) + busy.rows(schema.HostSpan) if row.released_by]
    expected = [(ns(busy.row(schema.SignalChange, row.released_by).time_ps), ns(row.end_ps)) for row in waits]
    assert sorted((cause.ts, effect.ts) for cause, effect in seen.flows) == sorted(expected)
    arrows = [(cause.name, cause.track, effect.track) for cause, effect in seen.flows]
    assert sorted(arrow for arrow in arrows if arrow[0] in ("go = 1", "ready = 5")) == [
        ("go = 1", "Host", "Queues / feed"),
        ("ready = 5", "Queues / feed", "Host"),
        ("ready = 5", "Queues / feed", "Queues / left"),
        ("ready = 5", "Queues / feed", "Queues / right"),
    ]


def test_counters_follow_the_signals(seen, busy):
    assert [value for _, value in seen.counters["ready"]] == [2, 5]
    for signal in busy.rows(schema.Signal):
        changes = busy.rows(schema.SignalChange, "WHERE signal_id = ? ORDER BY id", signal.id)
        expected = [(ns(signal.created_ps), signal.initial), *((ns(row.time_ps), row.value) for row in changes)]
        assert seen.counters[signal.name] == expected


def test_a_counter_follows_the_live_bytes(seen, busy):
    buffers = busy.rows(schema.Buffer)
    times = sorted({time for b in buffers for time in (b.start_ps, b.end_ps) if time is not None})
    live = [sum(b.size_bytes for b in buffers if b.start_ps <= time < (b.end_ps or math.inf)) for time in times]
    assert seen.counters["Live bytes"] == list(zip(map(ns, times), live, strict=True))


def test_regions_nest_and_span_their_kernels(seen, busy):
    def spanning(*kernels):
        return ns(kernels[0].start_ps), ns(kernels[-1].end_ps) - ns(kernels[0].start_ps)

    first, second, (blend, square) = busy.kernels[:2], busy.kernels[2:4], busy.kernels[4:]
    assert {(r.track, r.name, r.parent and r.parent.name, r.ts, r.dur) for r in seen.of("region")} == {
        ("Regions / compute", "block", None, *spanning(*first, *second)),
        ("Regions / compute", "first", "block", *spanning(*first)),
        ("Regions / compute", "second", "block", *spanning(*second)),
        ("Regions / left", "sides", None, *spanning(blend)),
        ("Regions / right", "sides", None, *spanning(square)),
    }


def pe_rows(trace, stream="spans"):
    for launch in trace.kernels:
        for values in trace.detail(launch, stream).tolist():
            row = SimpleNamespace(**dict(zip(spans.COLUMNS, values, strict=True)), kernel=launch.id)
            yield f"Chip {row.pe // 4} / Cube {row.pe // 2} / PE {row.pe}", row


def test_each_pe_command_is_on_its_engine_and_inside_no_other(seen, busy):
    commands = [(pe, row) for pe, row in pe_rows(busy) if row.kind in spans.ENGINES]
    assert {row.kind for _, row in commands} == set(spans.ENGINES)
    expected = Counter((f"{pe} / {spans.ENGINES[row.kind]}", *interval(row), row.bytes) for pe, row in commands)
    found = seen.of("pe")
    assert Counter((piece.track, piece.ts, piece.dur, piece.args.get("bytes", 0)) for piece in found) == expected
    assert not any(piece.parent for piece in found)
    assert len({piece.track_id for piece in found if piece.track.endswith("PE 0 / dma")}) > 1


def test_a_transfer_names_its_buffer_offset_and_line(seen, busy_line):
    writes = [piece.args for piece in seen.of("pe") if piece.name == "write dst"]
    assert sorted(args["offset"] for args in writes) == [1024 * program for program in range(20)]
    assert {args["source"] for args in writes} == {f"busy.py:{busy_line('tl.store')}"}


def test_each_wait_is_inside_its_program(seen, busy):
    lives = [(f"{pe} / greenlets", f"program {row.program}", *interval(row)) for pe, row in pe_rows(busy, "programs")]
    assert Counter((p.track, p.name, p.ts, p.dur) for p in seen.of("program") if not p.parent) == Counter(lives)
    waits = [row for _, row in pe_rows(busy) if row.kind in spans.WAITS]
    assert Kind.WAIT_LOCK in {row.kind for row in waits}
    assert Counter(
        (w.parent.args["kernel"], w.parent.name, w.name, w.ts, w.dur) for w in seen.of("pe wait")
    ) == Counter(
        (row.kernel, f"program {row.program}", f"wait for {spans.WAITS[row.kind]}", *interval(row)) for row in waits
    )


def test_a_wait_that_begins_with_its_program_is_inside_it(capture, perfetto_sql, tmp_path):
    @kprof.kernel
    def move(data, tl):
        tl.store(data, tl.load(data, (64,)))

    with capture({"pe.dispatch_cycles": 0, "cubes": 1, "pes": 2}) as run:
        move[6](kprof.Tensor.empty((64,)))
    export(run.trace, tmp_path / "out.pftrace")
    waits = load(perfetto_sql, tmp_path / "out.pftrace").of("pe wait")
    for program in range(6):
        read, write = (wait for wait in waits if wait.parent and wait.parent.name == f"program {program}")
        assert (read.name, write.name) == ("wait for DMA read", "wait for DMA write")
        assert (read.ts, read.dur + write.dur) == (read.parent.ts, read.parent.dur)


@pytest.mark.parametrize("suffix", [".pftrace", ".json"])
def test_what_a_deadlock_left_unfinished_has_no_end(suffix, capture, perfetto_sql, tmp_path):
    odd = 'a "b" \\ \x1b[0m 名'

    @kprof.kernel
    def stuck(tl):
        first, second = "ab" if tl.program_id(0) else "ba"
        with tl.lock(first):
            tl.cycles(100)
            with tl.lock(second):
                pass

    with contextlib.suppress(kprof.Deadlock), capture() as run, kprof.region(odd):
        kprof.Queue("copy").wait(kprof.Signal("never"), 1).barrier().submit()
        stuck[2]()
    export(run.trace, tmp_path / f"out{suffix}")
    seen = load(perfetto_sql, tmp_path / f"out{suffix}")

    assert seen.complaints == []
    assert {piece.name for piece in seen.of("kernel", "wait", "region") if piece.dur == -1} == {
        *("stuck", "wait never ≥ 1", odd)
    }
    assert seen.of("host")[-1].dur == -1
    assert not seen.of("barrier")
    assert [piece.args["ending"] for piece in seen.of("program")] == ["cancelled"] * 2
    (finding,) = seen.of("finding")
    assert (finding.track, finding.name, finding.ts) == ("Findings", "deadlock", ns(run.trace.findings[0].time_ps))
    assert "'never'" in finding.args["message"]


@pytest.mark.parametrize("suffix", [".pftrace", ".json"])
def test_times_stay_exact_after_hours_and_slices_that_touch_still_do(suffix, handmade, row, perfetto_sql, tmp_path):
    hours_ps = 3 * 3600 * 10**12
    edges = [hours_ps + offset for offset in (1400, 2600, 2700, 3499, 1_000_501)]
    rows = [row(schema.HostSpan, id, name="x", start_ps=edges[id - 1], end_ps=edges[id]) for id in range(1, 5)]
    export(handmade(*rows), tmp_path / f"out{suffix}")
    found = sorted((s.ts - hours_ps // 1000, s.dur) for s in load(perfetto_sql, tmp_path / f"out{suffix}").of("host"))
    assert found == [(1, 2), (3, 0), (3, 0), (3, 998)]


@pytest.mark.parametrize("name", ["spread.pftrace", "spread.json"])
def test_links_replays_map_messages_and_host_calls_are_exported(perfetto_sql, spread, tmp_path, name):
    export(spread, tmp_path / name)
    seen = load(perfetto_sql, tmp_path / name)
    assert seen.complaints == []
    between_chips = [piece for piece in seen.of("link") if piece.track.startswith("Links / chip")]
    assert {piece.track for piece in between_chips} == {"Links / chip0 → chip1", "Links / chip1 → chip0"}
    assert sum(piece.args["bytes"] for piece in between_chips) == totals.link_bytes(spread)
    reduces = {kernel.id: kernel for kernel in spread.kernels if kernel.name == "all_reduce"}
    moves = [piece for piece in between_chips if piece.name == "all_reduce"]
    assert {piece.args["kernel"] for piece in moves} == reduces.keys() != set()
    for piece in moves:
        kernel = reduces[piece.args["kernel"]]
        assert ns(kernel.start_ps) <= piece.ts < piece.ts + piece.dur <= ns(kernel.end_ps)
    assert [(p.ts, p.dur) for p in seen.of("schedule")] == [interval(row) for row in spread.rows(schema.Schedule)]
    assert [p.args["variables"] for p in seen.of("schedule") if p.name == "replay of layer"] == [
        '"rows": 8',
        '"rows": 5',
    ]
    messages = sorted((*interval(row), f"{row.kind} {row.name}") for row in spread.rows(schema.Message))
    assert sorted((p.ts, p.dur, p.name) for p in seen.of("map", "unmap")) == messages
    assert [(p.name, p.args["result"]) for p in seen.of("call")] == [("call ffs", "4")]
