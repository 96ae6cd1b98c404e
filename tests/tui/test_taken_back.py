"""Kernels that a quiet script has not waited for are shown, and may go again."""

from types import SimpleNamespace

import numpy as np
import pytest

from kprof import Tensor
from kprof.engine.runtime import context

pytestmark = pytest.mark.pilot


async def test_every_view_outlives_the_kernel_under_its_cursor(debug, capture, monkeypatch):
    with capture() as run:
        writer = context.current().recorder
        x = (Tensor(np.ones(64, np.float32)) * 2).realize()
        x.numpy()
        for _ in range(2):
            x = (x + 1).realize()
        async with debug(run.path, run=SimpleNamespace(poll=lambda: None, paused=None)) as ui:
            await ui.until("3 kernels so far")
            await ui.press("G")
            assert ui.cursor[0] == 3
            monkeypatch.setattr("kprof.engine.debug.ahead.Ahead.look", lambda self: None)
            writer.name_id("the run goes on")
            with writer.provisionally([]):
                await ui.press(*"2345671")
                await ui.until("kernel 1/1")
