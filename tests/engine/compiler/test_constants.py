import warnings

import numpy as np
import pytest

import kprof
from kprof import Tensor
from kprof.engine.runtime import context
from kprof.trace import schema


def descend(steps):
    weights, expected = Tensor(np.ones(4096, np.float32)).realize(), np.ones(4096, np.float32)
    for step in range(1, steps + 1):
        weights, expected = (each * 0.99 - 0.1 / (1 - 0.9**step) for each in (weights, expected))
        assert np.array_equal(weights.numpy(), expected)


@pytest.mark.parametrize("options", [{}, {"tile_values": True}, {"device": "cpu"}])
def test_a_constant_that_changes_on_every_step_compiles_twice(capture, options):
    with capture(**options) as run:
        descend(6)
    first, second = (row.ir for row in run.trace.rows(schema.Compiled))
    assert "c0: f32" not in first and "c0: f32" in second and "= 0.99" in second


def test_its_launches_share_one_simulation_that_equals_a_fresh_one(capture, events):
    runs = []
    for reuse in (True, False):
        with capture() as run:
            context.current().driver.machine.reuse = reuse
            descend(6)
        runs.append(run.trace)
    assert events(runs[0]) == events(runs[1])
    assert [len({kernel.detail_id for kernel in trace.kernels}) for trace in runs] == [2, 6]


@pytest.mark.parametrize("device", ["npu", "cpu"])
@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("f32", [1.5, -0.0, 0.0, np.inf, np.nan]),
        ("bf16", [1.5, 3.0, -np.inf]),
        ("u64", [1, 2**64 - 1]),
        ("bool", [False, True]),
    ],
)
def test_a_parameter_has_the_bits_of_the_constant(capture, device, dtype, values):
    with capture(device=device):
        for value in values:
            found = Tensor.full(3, value, dtype).numpy()
            assert found.tobytes() == np.full(3, value, found.dtype).tobytes()


def test_a_scalar_behind_a_guard_is_simulated_for_each_value(capture):
    builder = kprof.ir.Builder("clear")
    buffer, limit, i = builder.buffer("x", "f32"), builder.scalar("limit", "i64"), builder.global_id(8192, 1024)
    with builder.guard(i < limit):
        builder.store(buffer, i, 0.0)
    program = builder.finish()
    with capture() as run:
        x = Tensor.empty(8192).realize()
        for limit in (8192, 100):
            kprof.ir.launch(program, x, limit)
    assert [kernel.dma_bytes for kernel in run.trace.kernels] == [4 * 8192, 4 * 100]


def test_a_jit_sees_the_same_kernels_although_more_constants_became_parameters_between_its_calls(capture):
    calls = []

    def body(x):
        return x * 3.0 + 5.0 + Tensor(np.ones(4, np.float32))

    step = kprof.jit(body)
    with capture() as run, warnings.catch_warnings():
        warnings.simplefilter("error")
        x = Tensor(np.ones(4, np.float32)).realize()
        for scale, shift in [(2.0, 5.0), (4.0, 6.0), (7.0, 8.0), (7.0, 9.0)]:
            (x * scale + shift + Tensor(np.ones(4, np.float32))).realize()
            calls.append(step(x).tolist())
    assert calls == [[9] * 4] * 4
    assert sum(row.replay > 0 for row in run.trace.rows(schema.Schedule)) == 2


@pytest.mark.parametrize("device", ["npu", "cpu"])
def test_a_fault_names_its_own_line_and_not_that_of_an_equal_kernel(capture, this_line, device):
    with capture(device=device):
        table = Tensor([1.0, 2.0])
        assert table[Tensor([1])].item() == 2
        with pytest.raises(kprof.OutOfBounds, match=rf"size 2, at test_constants.py:{this_line() + 1}"):
            table[Tensor([2])].item()
