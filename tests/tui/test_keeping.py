import re

import numpy as np
import pytest

from kprof import Tensor
from kprof.tui.values.subjects import subjects_at

pytestmark = pytest.mark.pilot

VIEWS = {"2": "TimelineView", "4": "KernelView", "5": "ValuesView", "6": "ProfileView", "8": "CompileView"}


@pytest.fixture
def thinned(capture):
    """Three kernels that write one buffer in turn. Only the first keeps everything."""

    def record(level):
        with capture(detail=level, detail_kernels=1) as run:
            x = Tensor(np.ones((1024, 1024), np.float32)).realize()
            for _ in range(3):
                x += 1
                x.realize()
        return run.path

    return record


async def test_no_view_shows_a_kernel_that_was_not_recorded_as_idle(debug, thinned):
    async with debug(thinned("kernels"), (160, 44)) as screen:
        assert "not recorded" not in screen.text("GreenletsPane") and "cube0" in screen.text("GreenletsPane")
        await screen.press("n", "n")
        greenlets = screen.text("GreenletsPane")
        assert "programs of kernel 3 were not recorded" in greenlets
        assert "cube0" not in greenlets and "queued" not in greenlets
        for key, pane in VIEWS.items():
            await screen.press(key)
            await screen.until_true(lambda pane=pane: re.search(r"not recorded|were not │", screen.text(pane)))


async def test_programs_have_their_lives_and_no_commands(debug, thinned):
    async with debug(thinned("programs"), (160, 44)) as screen:
        await screen.press("n", "4")
        assert "▶" in screen.text("GridPane") and "0 commands" not in screen.text("CommandsPane")
        assert "PE commands and tiles of kernel 2 were not recorded" in screen.text("CommandsPane")
        assert "not recorded" in screen.text("ScratchpadPane")


async def test_an_input_is_not_shown_as_an_earlier_kernel_left_it(debug, thinned):
    async with debug(thinned("kernels"), (160, 44)) as screen:
        inputs = []
        for _ in range(2):
            await screen.press("n")
            inputs += [each for each in subjects_at(screen.trace, screen.app.debugger.frame) if each.role == "in"]
        assert inputs[0].sample.mean == 2 and inputs[1].sample is None
