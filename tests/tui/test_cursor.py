import random

import pytest

import kprof
from kprof.trace import schema
from kprof.trace.reader import Trace
from kprof.trace.text import parse_time
from kprof.trace.writer import Writer
from kprof.tui import cursor as moves
from kprof.tui.cursor import Cursor, NoSuchPlace
from kprof.tui.stepper import Step, Stepper


@pytest.fixture
def overlapping(capture):
    """A long kernel, with a short one on another queue inside it."""

    @kprof.kernel
    def spin(x, rounds, tl):
        for _ in range(rounds):
            tl.store(x, tl.load(x, (256,)) * 2)

    with capture(values=False) as run:
        a, b = kprof.Tensor.empty((256,)), kprof.Tensor.empty((256,))
        kprof.Queue("compute", "long").launch(spin, 1, a, 40).submit()
        kprof.Queue("compute", "short").launch(spin, 1, b, 2).submit()
    long, short = run.trace.kernels
    assert long.start_ps < short.start_ps < short.end_ps < long.middle_ps
    return run.trace


async def test_overlapping_kernels_each_take_the_cursor(overlapping, debug):
    async with debug(overlapping.path) as ui:
        await ui.press("s")
        assert ui.cursor[0] == 1
        await ui.press("n")
        assert ui.cursor == (2, overlapping.kernel(2).middle_ps)
        assert ui.row("KernelsPane", "▷").startswith("▷ 1 spin")
        assert "#1 pe" in ui.text("GreenletsPane") and "#2 pe" in ui.text("GreenletsPane")


@pytest.mark.parametrize("seed", range(5))
def test_any_steps_taken_back_retrace_their_cursors(overlapping, seed):
    rng, stepper = random.Random(seed), Stepper(overlapping, None, ())
    stepper.cursor = moves.at_time(overlapping, rng.randrange(overlapping.time_ps))
    for _ in range(60):
        origin, unit, direction = stepper.cursor, rng.choice(["event"] * 5 + ["kernel"]), rng.choice([1, -1])
        try:
            stepper.move(Step(unit, direction))
        except NoSuchPlace:
            continue
        assert stepper.cursor != origin
        stepper.move(Step(unit, -direction))
        assert stepper.cursor == origin
        stepper.move(Step(unit, direction))


def test_continue_stops_at_each_finding_even_at_one_instant(tmp_path):
    writer = Writer(tmp_path / "findings.kprof")
    for id, time_ps in enumerate([500, 200, 200], 1):
        writer.put(schema.Finding(id, "race", "error", "", time_ps, None, "[]"))
    writer.time_ps = 900
    writer.close("complete")
    with Trace(writer.path) as trace:
        cursor, stops = Cursor(), []
        for direction in [1] * 4 + [-1] * 4:
            cursor = moves.continued(trace, cursor, direction)
            stops.append(cursor.finding.id if cursor.finding else f"{cursor.time_ps} ps")
    assert stops == [2, 3, 1, "900 ps", 1, 3, 2, "0 ps"]


@pytest.mark.parametrize(
    ("time_ps", "shown"),
    [(0, "0 ns"), (7, "0.007 ns"), (10**7, "10 µs"), (412_600_250, "412.60025 µs"), (10**12 + 1, "1.000000000001 s")],
)
def test_the_cursors_time_is_exact(time_ps, shown):
    assert moves.exact_time(time_ps) == shown
    assert parse_time(shown) == time_ps
