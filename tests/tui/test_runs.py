"""Runs that are still going, that went wrong, or that are full of awkward text."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
from rich.cells import cell_len

from kprof import Tensor
from kprof.engine.runtime import context
from kprof.trace import schema
from kprof.trace.writer import Writer

pytestmark = pytest.mark.pilot


def polled(poll):
    return SimpleNamespace(poll=poll, paused=None)


async def test_a_live_trace_grows_under_a_cursor_that_stays(debug, capture):
    def launch(count):
        for _ in range(count):
            (Tensor(np.ones(64, np.float32)) * 2).numpy()

    exit_status = None
    async with contextlib.AsyncExitStack() as stack:
        with capture() as run:
            ui = await stack.enter_async_context(debug(run.path, run=polled(lambda: exit_status)))
            assert "kernel 0/0" in ui.text("Header") and "running" in ui.text("Header")
            assert "No kernels yet" in ui.text("KernelsPane")
            await ui.press("n", "G")  # these lead nowhere yet, and so are no move

            launch(2)
            await ui.until("kernel 1/2")
            assert ui.cursor == (1, ui.trace.kernel(1).middle_ps)
            await ui.press("n")
            launch(3)
            context.current().recorder.put(schema.Output(1, "stdout", "first\n10%\r50% [done]", 0))
            await ui.until("5 kernels so far  › 50% [done]")
            assert "kernel 2/5" in ui.text("Header")
            assert "timeline  0 → 1" in ui.text("QueuesPane")
            assert ui.text("KernelsPane").count("mul") == 5

            await ui.press("o")
            context.current().recorder.put(schema.Output(2, "stdout", "\nlater\n", 0))
            await ui.until("│ later")
            await ui.press("escape")
        exit_status = 0
        await ui.until("✓ finished")
        assert ui.cursor == (2, ui.trace.kernel(2).middle_ps)


@pytest.mark.parametrize(
    ("recorded_status", "exit_status", "header", "notice"),
    [
        ("running", "not live", "incomplete", "The trace is incomplete"),
        ("running", -9, "killed", "killed by a signal"),
        ("running", 3, "failed", "exited with status 3"),
        ("interrupted", 1, "interrupted", "was interrupted"),
    ],
)
async def test_how_a_run_ended_is_told(debug, tmp_path, recorded_status, exit_status, header, notice):
    writer = Writer(tmp_path / "ended.kprof")
    writer.close(recorded_status)
    async with debug(writer.path, run=None if exit_status == "not live" else polled(lambda: exit_status)) as ui:
        assert header in ui.text("Header")
        assert notice in ui.text("Notice")
        assert "ended before its first kernel" in ui.text("KernelsPane")


async def test_a_script_that_launches_nothing_is_told_so(debug, capture):
    with capture() as run:
        pass
    async with debug(run.path, size=(80, 24)) as ui:
        await ui.press(*"npsSgGcC")
        assert ui.cursor == (0, 0)
        assert "The script launched no kernels" in ui.text("KernelsPane")


async def test_a_failed_script_shows_its_error_and_traceback(debug, recorded):
    path = recorded("""
        print((Tensor(np.ones(4, np.float32)) + 1).sum().item())
        raise ValueError("bad [/value]")
    """)
    async with debug(path, size=(80, 24)) as ui:
        assert "✗ failed" in ui.text("Header")
        assert "The script failed: ValueError: bad [/value]" in ui.text("Notice")
        await ui.press("c")
        assert "✗▶ raise ValueError" in ui.row("SourcePane", "▶")
        await ui.press("o")
        assert "8.0" in ui.text("OutputLog") and "Traceback" in ui.text("OutputLog")


async def test_continue_goes_to_the_program_that_was_out_of_bounds(debug, recorded):
    path = recorded("""
        @kprof.kernel
        def double(x, tl):
            tl.load(x + tl.program_id(0) * 1024, (256,))
        x = Tensor(np.ones(1024, np.float32))
        double[4](x)
        double[5](x)
        x.numpy()
    """)
    async with debug(path) as ui:
        assert "1 finding" in ui.text("Header") and "out-of-bounds" in ui.text("Notice")
        await ui.press("c")
        stop = ui.cursor
        assert stop[0] == 2 and "failed" in ui.row("KernelsPane", "▶")
        assert "4✗▶ tl.load" in ui.row("SourcePane", "▶")
        assert "program 4 ✗ failed" in ui.row("GreenletsPane", "program 4")
        await ui.press("c")
        assert ui.cursor[1] == ui.trace.time_ps
        await ui.press("C")
        assert ui.cursor == stop


async def test_a_deadlock_shows_the_wait_that_never_passes(debug, recorded):
    path = recorded("""
        never = kprof.Signal("never")
        kprof.Queue("compute", "stuck").wait(never, 3).submit()
        kprof.synchronize()
    """)
    async with debug(path, size=(80, 24)) as ui:
        assert "deadlock" in ui.text("Notice")
        await ui.press("c")
        assert "never ≥ 3 (now 0)" in ui.row("QueuesPane", "stuck ")
        assert "model.py:3" in ui.text("SourcePane")


async def test_awkward_text_stays_text(debug, recorded):
    path = recorded(
        """
        NAME = "[/b]\\x1b[2J\\t漢[i]"
        def copy(x, tl):
        \ttl.store(x, tl.load(x, (4096,)))  # [red]\x1b[0m 字
        copy.__name__ = NAME
        print(NAME)
        x, ready = Tensor.empty((4096,), name=NAME), kprof.Signal(NAME)
        with kprof.region(NAME.replace("/", "")):
            kprof.Queue("compute", NAME).launch(kprof.kernel(copy), 1, x).signal(ready, 1).submit()
        kprof.synchronize()
        """,
        name="[bold]漢.py",
    )
    shown = r"[/b]\x1b[2J\t漢[i]"
    async with debug(path, size=(200, 60)) as ui:
        await ui.answer(":", f"{ui.trace.kernel(1).end_ps - 1}ps")
        for pane in ("KernelsPane", "QueuesPane", "GreenletsPane", "BuffersPane"):
            assert shown in ui.text(pane)
        assert r"[bold]漢.py:4  [b]\x1b[2J\t漢[i]" in ui.text("SourcePane")
        assert r"# [red]\x1b[0m 字" in ui.text("SourcePane")
        assert "[bold]漢.py" in ui.text("Header")
        for keys, needle in [(["/"], shown), (["escape", "o"], r"[/b]\x1b[2J"), (["escape"], r"› [/b]\x1b[2J")]:
            await ui.press(*keys)
            assert needle in ui.text()
            assert "\x1b" not in ui.text() and "\t" not in ui.text()
            assert {cell_len(row) for row in ui.text().splitlines()} == {200}
