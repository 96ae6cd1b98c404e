"""The oracle and the PEs against plain Python, on random programs under random schedules."""

import dataclasses
import os
import random
import runpy
from pathlib import Path

import numpy as np
import pytest

import kprof
from kprof import Tensor, ir
from kprof.engine.compiler.lowering import why_whole

random_case = runpy.run_path(str(Path(__file__).with_name("random_programs.py")))["random_case"]
SEEDS = int(os.environ.get("KPROF_SEEDS", 4))


def assert_expected(case, results):
    for param, result, expected in zip(case.program.params, results, case.expected, strict=True):
        np.testing.assert_array_equal(result, expected, f"{param.name} of\n{ir.format_program(case.program)}")


def sizes_of(case):
    return {param.name: arg for param, arg in zip(case.program.params, case.args, strict=True) if param.kind == "size"}


def launched(program, case, read=True, **options):
    args = [Tensor(arg) if isinstance(arg, np.ndarray) else arg for arg in case.args]
    ir.launch(program, *args, **options)
    kprof.synchronize()  # or the first download would contend with the kernel
    return [arg.numpy() if isinstance(arg, Tensor) and read else arg for arg in args]


def reshaped(program, rng):
    """The program with other tiles, another grid, and other threads where it has global ids."""
    whole = program.reduced if why_whole(program) else ()
    unbound = [at for at in program.axes_of("plain") if at not in program.bindings and at not in whole]
    tiles = {program.axes[at].name: rng.randint(1, 9) for at in unbound}
    program = ir.reschedule(program, dataclasses.replace(ir.snapshot(program), tiles=tiles))
    threads = [rng.randint(1, 6) for axis in program.axes if axis.name.startswith("thread_")]
    return ir.with_launch(program, rng.choice([None, 1, (2, 3)]), threads or None)


@pytest.mark.parametrize("seed", range(8 * SEEDS))
def test_the_oracle_gives_what_python_gives_for_each_thread(seed):
    case = random_case(seed)
    for program in (case.program, reshaped(case.program, random.Random(seed))):
        ir.run_oracle(program, *(args := case.fresh()))
        assert_expected(case, args)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_pes_give_it_too_under_any_schedule_and_in_the_least_scratchpad(capture, seed):
    case = random_case(seed)
    with capture({"pe.scratchpad": "1 B"}):
        smallest = ir.make_plan(case.program, sizes_of(case))
    with capture({"pe.scratchpad": f"{smallest.scratchpad_bytes} B"}, tile_values=True):
        assert_expected(case, launched(case.program, case))
    with capture(tile_values=True):
        assert_expected(case, launched(reshaped(case.program, random.Random(seed)), case))


@pytest.mark.parametrize("seed", range(1000, 1000 + SEEDS // 4))
def test_the_commands_are_the_same_with_and_without_values(capture, seed):
    case, commands = random_case(seed), []
    for options in ({}, {"tile_values": True}, {"values": False}):
        with capture(**options) as run:
            results = launched(case.program, case, read="values" not in options)
        if "values" not in options:
            assert_expected(case, results)
        commands.append(sorted(run.trace.detail(run.trace.kernels[-1]).tolist()))
    assert commands[0] == commands[1] == commands[2] != []
