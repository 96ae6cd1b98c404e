import pytest

from kprof.trace import schema, totals


@pytest.mark.parametrize(
    ("intervals", "length"),
    [([], 0), ([(5, 5)], 0), ([(4, 6), (0, 2)], 4), ([(0, 3), (3, 5)], 5), ([(0, 10), (2, 3), (8, 12)], 12)],
)
def test_the_union_of_intervals(intervals, length):
    assert totals.covered_ps(intervals) == length


def test_setup_is_when_nothing_but_setup_runs(handmade, row):
    trace = handmade(
        row(schema.Copy, 1, start_ps=10, end_ps=50, setup=1),  # alone until 30: 20
        row(schema.Launch, 1, start_ps=20, end_ps=25, setup=1),  # within that upload, so it adds nothing
        row(schema.Launch, 2, start_ps=30, end_ps=60),
        row(schema.Copy, 2, start_ps=55, end_ps=70, setup=1),  # alone from 60 to 67: 7
        row(schema.Copy, 3, start_ps=67, end_ps=80),
        row(schema.Copy, 4, start_ps=97, end_ps=None, setup=1),  # until the run's end: 3
        time_ps=100,
    )
    assert totals.setup_ps(trace) == 30
    assert trace.setup_ns == 0.03


def test_a_buffer_that_ends_is_not_live_beside_one_that_begins_then(handmade, row):
    trace = handmade(
        row(schema.Buffer, 1, start_ps=10, end_ps=None, size_bytes=70),
        row(schema.Buffer, 2, start_ps=0, end_ps=10, size_bytes=100),
        row(schema.Buffer, 3, start_ps=5, end_ps=20, size_bytes=8),
        row(schema.Buffer, 4, start_ps=7, end_ps=7, size_bytes=1000),
    )
    assert totals.live_bytes(trace) == [(0, 100), (5, 108), (7, 108), (10, 78), (20, 70)]
    assert trace.peak_bytes == 108


def test_reserved_memory_counts_a_planned_arena_whole_and_not_its_buffers(handmade, row):
    trace = handmade(
        row(schema.Arena, 1, kind="memory", size_bytes=10**9),
        row(schema.Arena, 2, kind="compute", size_bytes=500, start_ps=10, end_ps=20),
        row(schema.Buffer, 1, arena_id=1, pinned=1, size_bytes=30),
        row(schema.Buffer, 2, arena_id=2, size_bytes=200, start_ps=12, end_ps=15),
    )
    assert (trace.peak_bytes, totals.peak_reserved_bytes(trace)) == (230, 530)


def test_an_empty_run_has_no_setup_and_no_memory(handmade):
    trace = handmade()
    assert (trace.setup_ns, trace.peak_bytes, totals.peak_reserved_bytes(trace)) == (0, 0, 0)
