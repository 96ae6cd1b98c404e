import contextlib
import re
import shutil
import subprocess
import sys
import time

import pytest

from kprof.trace.reader import Trace
from kprof.trace.text import parse_time
from kprof.tui.app import KprofApp
from kprof.tui.diff.baseline import Baseline


class Driver:
    """A debugger under Pilot, read as a user would read it: from the screen."""

    def __init__(self, pilot, trace):
        self.pilot, self.app, self.trace = pilot, pilot.app, trace

    async def press(self, *keys):
        await self.pilot.press(*keys)

    async def answer(self, key, typed):
        """Open a prompt, replace its text, and accept."""
        await self.press(key)
        self.app.screen.field.value = typed
        await self.press("enter")

    async def run_again(self):
        """A yes only counts once the question has been shown."""
        await self.press("r")
        await self.until("Yes, run it")
        await self.press("y")

    async def until(self, needle):
        await self.until_true(lambda: needle in self.text())

    async def until_true(self, holds):
        deadline = time.monotonic() + 30
        while not holds():
            assert time.monotonic() < deadline, self.text()
            await self.pilot.pause(0.02)

    def text(self, selector=None):
        """The whole screen, or the part that one widget takes with its border."""
        strips = self.app.screen._compositor.render_strips()
        if selector:
            region = self.app.screen.query_one(selector).region
            strips = [strip.crop(region.x, region.right) for strip in strips[region.y : region.bottom]]
        return "\n".join(strip.text for strip in strips)

    def row(self, selector, needle):
        """The one row of a widget that holds `needle`, without its border and with single spaces."""
        (found,) = [row for row in self.text(selector).splitlines() if needle in row]
        return " ".join(found.strip("│ ").split())

    @property
    def cursor(self):
        """The kernel and the time in the header."""
        kernel, when = re.search(r"kernel (\d+)/\d+  t = (\S+ \S+) of", self.text()).groups()
        return int(kernel), parse_time(when)


@pytest.fixture
def debug():
    @contextlib.asynccontextmanager
    async def start(path, size=(120, 30), run=None, rerun=None, breakpoints=(), against=None):
        # The test's expectations come through a connection of their own.
        with Trace(path) as shown, Trace(path) as trace:
            app = KprofApp(shown, run, rerun, breakpoints, against and Baseline(against))
            async with app.run_test(size=size) as pilot:
                await pilot.pause()
                yield Driver(pilot, trace)

    return start


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The trace of a bundled demo, made once."""
    folder = tmp_path_factory.mktemp("demos")

    def trace_of(name):
        path = folder / f"{name}.kprof"
        if not path.exists():
            command = [sys.executable, "-m", "kprof", "demo", name, "--headless", "--no-values"]
            subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=120)
        return path

    return trace_of


@pytest.fixture
def own_copy(demo, tmp_path):
    """A demo's trace that the test may change."""
    return lambda name: shutil.copy(demo(name), tmp_path)


@pytest.fixture
def recorded(cli, script, tmp_path):
    """The trace of a script, however the script ends."""

    def run(body, name="model.py"):
        cli("run", script(body, name), "-o", "recorded.kprof")
        return tmp_path / "recorded.kprof"

    return run
