import shutil

import numpy as np
import pytest

from kprof import Tensor
from kprof.engine.library.attention import attention
from kprof.trace import schema
from kprof.tui.compile import code, identity

pytestmark = pytest.mark.pilot


def model():
    x = Tensor(np.ones((64, 4096), np.float32))
    for _ in range(3):
        (x @ x.T).relu().realize()


async def test_a_wide_screen_has_every_stage_of_a_fused_kernel(debug, capture, monkeypatch):
    monkeypatch.setattr(code, "_QUICK_CHUNKS", 0)  # as a huge trace is read
    monkeypatch.setattr(identity, "_QUICK_LAUNCHES", 0)
    with capture(values=False) as run:
        model()
    with run.trace as trace:
        launch = trace.kernel(1)
        compiled = trace.row(schema.Compiled, launch.compiled_id)
    async with debug(trace.path, (200, 60)) as screen:
        await screen.press("8")
        await screen.until("compiled once, for 3 launches")
        await screen.until("of program 0")
        for name in ("body", "schedule", "combined", "stamp"):
            assert f"{name} {getattr(compiled, name)} " in screen.text("IdentityPane")
        assert "(x @ x.T).relu().realize()" in screen.text("OpsPane")
        assert screen.text("OpsPane").count("f32[64, 64]") >= 2
        assert all(row in screen.text("IrPane") for row in compiled.ir.splitlines()[1:])
        assert f"{launch.programs} program" in screen.text("TilingPane")
        chunks = screen.row("TilingPane", "of 4096").split()[-2]
        assert f"╭ {chunks} times" in screen.text("CodePane")
        assert screen.text("CodePane").count("write") == 1


async def test_a_tile_kernel_has_its_source_and_commands_as_stages_to_switch_between(debug, demo):
    async with debug(demo("attention"), (80, 24)) as screen:
        await screen.press("8")
        assert "A tile kernel is not compiled" in screen.text()
        assert "queries = tl.load" in screen.text()
        await screen.press("]")
        assert "24 programs on 16 PEs, in 2 waves" in screen.text()
        await screen.press("[", "[")
        assert "╭ 4 times" in screen.text()
        assert screen.row("CodePane", "read k") == "dma read k 16.0 KiB :23"
        await screen.press("end")
        assert "write out" in screen.text()
        await screen.pilot.click("IdentityPane", (4, 1))
        assert "[Source]" in screen.text()


async def test_a_hidden_stage_catches_up_with_the_cursor(debug, demo):
    async with debug(demo("transformer"), (80, 24)) as screen:
        await screen.press("8", "]", "]", "n", "[")
        assert f"kernel {screen.trace.kernel(2).name}(" in screen.text("IrPane")
        await screen.press("1", "n", "8")
        assert f"kernel {screen.trace.kernel(3).name}(" in screen.text("IrPane")


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
async def test_on_the_cpu_the_c_opens_below_its_prelude_and_there_are_no_programs(debug, capture):
    with capture(device="cpu") as run:
        (Tensor(np.ones(8, np.float32)) * 3).realize()
    run.trace.close()
    async with debug(run.trace.path, (80, 24)) as screen:
        await screen.press("8", "[")
        assert "part0_body(" in screen.text("CodePane").splitlines()[1]
        await screen.press("4")
        assert "native" in screen.text("GridPane")


async def test_attention_shows_both_its_products(debug, capture):
    with capture(values=False) as run:
        attention(*(Tensor.empty((1, 2, 1024, 64)) for _ in "qkv"), causal=True)[0].realize()
    async with debug(run.trace.path, (200, 60)) as screen:
        await screen.press("8")
        await screen.until("of program 0")
        assert "contract(" in screen.text("IrPane") and "blend(" in screen.text("IrPane")
        assert screen.text("CodePane").count("gemm") >= 2 and "exp" in screen.text("CodePane")
