"""One mistake gets one finding, whether a tile kernel or a Triton kernel makes it, and however that is run."""

import re

import numpy as np
import pytest

import kprof
from kprof import Tensor


def as_tiles(mistake, is_fixed):
    @kprof.kernel
    def faulty(x, rows, out, tl):
        v, row = tl.load(x, 8), tl.load(rows, 1).astype("i64" if is_fixed else "i32")
        if mistake == "overflow":
            tl.store(out + row * 65536 * 0 ** int(is_fixed) * 4, v)
        elif mistake == "hidden nan":
            tl.store(out, tl.sqrt(v - 3 + 3 * is_fixed).astype("i32"))
        else:
            tl.store(out, tl.sqrt(v - 3 + 3 * is_fixed) if mistake == "nan" else v * 2)

    return faulty[1]


def in_triton(mistake, is_fixed):
    import triton
    import triton.language as tl

    @triton.jit
    def faulty(x, rows, out, MISTAKE: tl.constexpr, FIXED: tl.constexpr):
        lanes = tl.arange(0, 8)
        v, row = tl.load(x + lanes), tl.load(rows).to(tl.int64 if FIXED else tl.int32)
        if MISTAKE == "overflow":
            tl.store(out + row * 65536 * (1 - FIXED) + lanes, v)
        elif MISTAKE == "hidden nan":
            tl.store(out + lanes, tl.sqrt(v - 3 + 3 * FIXED).to(tl.int32))
        else:
            tl.store(out + lanes, tl.sqrt(v - 3 + 3 * FIXED) if MISTAKE == "nan" else v * 2)

    return lambda *args: faulty[(1,)](*args, mistake, int(is_fixed))


def findings(capture, language, mistake, is_fixed, is_jitted=False, **options):
    with capture(check=True, **options) as run:
        launch = language(mistake, is_fixed)

        def step(given, rows):
            x = Tensor.empty(8) if mistake == "undefined-read" and not is_fixed else given + 0
            out = Tensor.empty(8, dtype="i32" if mistake == "hidden nan" else "f32")
            launch(x, rows, out)
            return out

        step = kprof.jit(step) if is_jitted else step
        for _ in range(3):
            step(Tensor(np.arange(8, dtype=np.float32)[::-1].copy()), Tensor(np.array([65536], np.int32))).realize()
        kprof.synchronize()
    return run.trace.findings


@pytest.mark.parametrize("mistake", ["undefined-read", "nan", "hidden nan", "overflow"])
def test_both_languages_word_a_mistake_alike(capture, mistake):
    (tile,), (triton,) = (findings(capture, language, mistake, False) for language in (as_tiles, in_triton))
    assert tile.kind == triton.kind == mistake.split()[-1]
    said = [re.sub(r":\d+|in lane 0 |that reaches .*", "", each.message) for each in (tile, triton)]
    assert said[0] == said[1].replace("int32", "i32")
    assert tile.hint == triton.hint or mistake == "overflow"
    assert not any(findings(capture, language, mistake, True) for language in (as_tiles, in_triton))


@pytest.mark.parametrize("mistake", ["undefined-read", "nan", "overflow"])
@pytest.mark.parametrize(
    "options", [{"device": "cpu"}, {"device": "npu-x4"}, {"tile_values": True}, {"is_jitted": True}], ids=str
)
def test_triton_is_checked_however_it_is_run(capture, mistake, options):
    assert [each.kind for each in findings(capture, in_triton, mistake, False, **options)] == [mistake]
    assert not findings(capture, in_triton, mistake, True, **options)
