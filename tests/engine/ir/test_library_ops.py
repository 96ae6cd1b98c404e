"""The ops that only the compiler emits: scans, sorts, checks, bitcasts and stores that combine."""

import numpy as np
import pytest

from kprof.engine.compiler.c.kernel import NativeKernel
from kprof.engine.core.dtypes import BOOL, F32, I64
from kprof.engine.core.errors import ProgramError
from kprof.engine.ir import oracle
from kprof.engine.ir.printer import format_op
from kprof.engine.ir.program import Axis, Index, Op, Param, Program
from kprof.engine.ir.verifier import verify

ROW, LANE = Index(0, ((0, 1),)), Index(0, ((1, 1),))
ELEMENT = LANE.plus(ROW, 300)


def program_of(*ops):
    """%0 is an element of `x`, which has 3 rows of 300 lanes."""
    params = (Param("x", "buffer", I64), Param("out", "buffer", I64))
    axes = (Axis("i", 3), Axis("j", 300, kind="lane"))
    return Program(params, axes, (Op("load", I64, param=0, index=ELEMENT), *ops, Op("return", BOOL)))


@pytest.mark.parametrize(
    ("op", "words"),
    [
        (Op("sort", I64, (0,), index=ROW), "needs one lane axis"),
        (Op("scan", I64, (0,), "mean", index=LANE), "is not an op"),
        (Op("scan", F32, (0,), "sum", index=LANE), "needs f32, and was given i64"),
        (Op("store", I64, (0,), "xor", 1, ELEMENT), "is not an op"),
        (Op("store", I64, (0,), "", 1, LANE), "from every position of i"),
        (Op("check", I64, (0, 0)), "needs i64 and bool"),
        (Op("cast", F32, (0,), "bitcast"), "cannot make f32 from the bits of i64"),
    ],
)
def test_a_malformed_op_is_refused(op, words):
    with pytest.raises(ProgramError, match=words):
        verify(program_of(op))


def test_they_print_what_they_do():
    scan, sort = Op("scan", I64, (0,), "max", index=LANE), Op("sort", I64, (1,), index=LANE)
    program = program_of(scan, sort, Op("store", I64, (2,), "sum", 1, LANE))
    printed = [format_op(program, at) for at in (1, 2, 3)]
    assert printed == ["%1: i64 = scan(%0) by max along j", "%2: i64 = sort(%1) along j", "out[j] sum= %2"]


@pytest.mark.parametrize("run", [oracle.run, lambda program, *args: NativeKernel(program)(args)], ids=["oracle", "c"])
@pytest.mark.parametrize("computed", [True, False])
def test_rows_that_overlap_in_part_are_all_added(run, computed):
    x, out, wanted = np.random.default_rng(0).integers(-99, 99, (3, 300)), np.ones(302, int), np.ones(302, int)
    place = {"index": LANE, "shift": 2} if computed else {"index": LANE.plus(ROW)}
    sort, start = Op("sort", I64, (0,), index=LANE), Op("index", I64, index=ROW)
    run(program_of(sort, start, Op("store", I64, (1,), "sum", 1, **place)), x.ravel(), out)
    for i, row in enumerate(x):
        wanted[i : i + 300] += np.sort(row)
    np.testing.assert_array_equal(out, wanted)
