"""The `nan` check, on tensors and built programs."""

import json
import math
import os

import numpy as np
import pytest

import kprof
from kprof import Tensor, ir

SEEDS = range(int(os.environ.get("KPROF_SEEDS", 12)))
INF = math.inf


def f32(*rows):
    return Tensor(np.array(rows, np.float32))


@pytest.fixture
def found(capture):
    """The `nan` findings of a function whose result is read."""

    def run(function, **options):
        with capture(check=True, **options) as recorded:
            if isinstance(result := function(), Tensor):
                result.numpy()
        return [each for each in recorded.trace.findings if each.kind == "nan"]

    return run


@pytest.mark.parametrize("options", [{}, {"tile_values": True}, {"device": "cpu"}, {"device": "npu-x4"}])
def test_the_op_in_the_middle_of_a_fused_kernel_is_named_with_its_line(found, this_line, options):
    def model(floor):
        with kprof.region("head"):
            x = (f32([1, 2, 3], [4, 5, -6]) * 2).maximum(floor)
            y = x.log()
            return (y + 1).sum()

    (finding,) = found(lambda: model(-100), **options)
    assert finding.message.startswith(
        f"log at test_nans.py:{this_line() - 5} made a NaN from log(-12), at element [1, 2]"
    )
    assert "head" in finding.message and "positive" in finding.hint and finding.severity == "error"
    assert not found(lambda: model(1e-6), **options)


def _in_place():
    x = f32(1, 0).realize()
    x /= x
    return x


def _half(*numbers):
    return Tensor(np.array(numbers, np.float16))


def _naive_softmax(x):
    powers = x.exp()
    return powers / powers.sum()


FAULTS = {
    "in place": (_in_place, "div at", "0 / 0"),
    "overflow": (lambda: _naive_softmax(f32(1, 100)), "inf / inf", "exp(100) overflows f32"),
    "earlier overflow": (lambda: (f32(1, 100).exp().realize() + 1).realize() * 0, "inf * 0", "exp(100) overflows"),
    "cast": (lambda: f32(1, 7e4).astype("f16").realize().layer_norm(), "layer_norm at", "a cast of 70000 to f16"),
    "product": (lambda: (_half([300, 300]) @ _half([300], [300])).softmax(), "holds inf", "came from matmul"),
    "pole": (lambda: f32(0, 1) * f32(0, 1).log(), "0 * -inf", "log(0)"),
    "masked row": (lambda: (f32([1, 2], [3, 4]) + f32([0, 0], [-INF, -INF])).softmax(), "all -inf", "element [1, 0]"),
    "contraction": (lambda: f32([1, 1], [1, 0]) @ f32([1], [INF]), "matmul at", "0 * inf, at element [1, 0]"),
    "sum": (lambda: f32([1, 2], [INF, -INF]).sum(1), "sum at", "inf + -inf, at element [1]"),
    "pow": (lambda: f32(2, -2) ** 0.3, "pow at", "(-2) ** 0.3"),
    "tested for": (lambda: f32(1, -1).sqrt().isnan().any(), "sqrt at", "sqrt(-1)"),
    "behind argmax": (lambda: f32(1, -1).sqrt().argmax(), "sqrt at", "sqrt(-1)"),
    "never read": (lambda: [f32(1, -1).sqrt().realize()], "sqrt at", "sqrt(-1)"),
    "passed on": (lambda: (f32(1, -1).sqrt().realize() * 2).realize().sum(), "sqrt at", "sqrt(-1)"),
    "half discarded": (lambda: (f32(0, 0, 1) > 0).where(f32(-1, 2, -3).log().realize(), 0), "log at", "log(-"),
    "beside another": (
        lambda: (Tensor.full((2,), math.nan) * (f32(1, 0) > 0).where(1, 2))[:1] + f32(-4).sqrt(),
        "",
        "-4",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_one_finding_with_its_inputs(found, name):
    function, *phrases = FAULTS[name]
    (finding,) = found(function)
    assert [phrase for phrase in phrases if phrase not in finding.message] == [], finding.message


def _discarded_later():
    x = f32(1, -1)
    return (x > 0).where((x.log().realize() * 2).realize(), 0)


def _overwritten():
    y = f32(1, -1).log().realize()
    y[1] = 0
    return y


def _partly_filled():
    y = f32(math.nan, math.nan).realize()
    y[0] = 1
    return y


CLEAN = {
    "partly filled": _partly_filled,
    "many discarded": lambda: sum(((x := f32(1, -1).realize()) > 0).where((x * n).log(), 0) for n in range(2, 14)),
    "discarded": lambda: (f32(1, -1) > 0).where(f32(1, -1).log(), 0),
    "discarded later": _discarded_later,
    "replaced": lambda: (y := f32(1, -1).log().realize()).isnan().realize().where(0, y),
    "overwritten": _overwritten,
    "left out": lambda: f32(1, -1).log().realize()[:1] + 1,
    "literal": lambda: (Tensor.full((3,), math.nan).realize() + 1) * math.nan,
    "mask": lambda: (f32(1, 0) > 0).where(f32(1, 2), -INF).realize().softmax(),
    "infinity": lambda: f32(1, 100).exp(),
    "stable": lambda: f32(1, 100).softmax(),
    "unused upload": lambda: (x := f32(1, math.nan)).isnan().where(0, x),
}


@pytest.mark.parametrize("name", CLEAN)
def test_what_is_discarded_or_meant_is_no_finding(found, name):
    assert found(CLEAN[name]) == []


def test_an_upload_that_spreads_is_one_warning_and_hides_no_new_nan(found):
    def model():
        x = Tensor(np.array([math.nan, 4, -9], np.float32), name="prices")
        (x + 1).numpy()
        return x.sqrt()

    warning, error = found(model)
    assert warning.severity == "warning" and "prices" in warning.message and not warning.repeats
    assert error.severity == "error" and "sqrt(-9), at element [2]" in error.message


def test_repeats_are_counted_under_a_jit(found):
    step = kprof.jit(lambda x: (x - 1).sqrt() + 1)
    (finding,) = found(lambda: [step(f32(3, value)).numpy() for value in (2, 2, 2, 0, 0, 2, 0)])
    assert finding.repeats == 2 and finding.message.startswith("sqrt")


def test_a_large_kernel_is_searched_in_parts(found):
    x = np.ones((1500, 1000), np.float32)
    x[1400, 900] = -2
    (finding,) = found(lambda: Tensor(x).sqrt().sum(1))
    assert "sqrt(-2), at element [1400, 900]" in finding.message


def test_looking_for_a_nan_changes_neither_events_nor_values(capture, events):
    def run(check):
        with capture(check=check) as recorded:
            x = f32(1, -1, 4).realize()
            for _ in range(2):
                x[...] = x.sqrt() + 1
            values = x.numpy()
        return events(recorded.trace), values.tobytes()

    (plain, checked) = [run(check) for check in (False, True)]
    assert plain == checked


def test_without_values_there_is_nothing_to_find(capture):
    with capture(check=True, values=False) as recorded:
        f32(-1).sqrt().realize()
    assert not recorded.trace.findings


@pytest.mark.parametrize(("last", "count"), [(-5, 1), (5, 0)])
def test_a_built_program_names_the_trip_and_skips_guarded_threads(found, this_line, last, count):
    b = ir.Builder("roots")
    x, y, i = b.buffer("x", "f32", (3, 2)), b.buffer("y", "f32", 3), b.axis("i", 3)
    total = b.variable(0, "f32")
    with b.loop(2, "k") as k:
        total.value += b.apply("sqrt", x[i, k])
    line = this_line() - 1
    with b.guard(i > 0):
        y[i] = total.value
    program = b.finish()

    def launch():
        ir.launch(program, f32([1, 1], [2, 3], [4, last]), out := Tensor.zeros((3,)))
        ir.launch(program, f32([-1, 1], [2, 3], [4, 5]), Tensor.zeros((3,)))
        return out

    findings = found(launch)
    assert len(findings) == count
    for finding in findings:
        assert f"sqrt at test_nans.py:{line} made a NaN from sqrt(-5), in the thread at i=2, k=1" in finding.message
        assert not finding.repeats and len(json.loads(finding.source_ids)) == 1


STEPS = {
    "log": (Tensor.log, np.log),
    "sqrt": (Tensor.sqrt, np.sqrt),
    "exp": (Tensor.exp, np.exp),
    "sin": (Tensor.sin, np.sin),
    "abs": (abs, abs),
    "sub": (lambda x: x - x.T,) * 2,
    "div": (lambda x: x / x.T,) * 2,
    "mul": (lambda x: x * 40,) * 2,
    "matmul": (lambda x: x @ x,) * 2,
    "sum": (lambda x: x.sum(0, keepdims=True).broadcast_to((4, 4)), lambda x: np.tile(x.sum(0), (4, 1))),
}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_first_nan_of_a_random_chain_is_the_one_that_numpy_sees(found, seed):
    random = np.random.default_rng(seed)
    start, names = random.integers(0, 4, (4, 4)).astype(np.float32), random.choice(list(STEPS), 6)
    values, first = start, None
    with np.errstate(all="ignore"):
        for nth, name in enumerate(names):
            if np.isnan(values := STEPS[name][1](values)).any():
                first, names = nth, [*names[: nth + 1], "mul", "abs"]
                break

    def chain():
        x = Tensor(start)
        for nth, name in enumerate(names):
            with kprof.region(f"step{nth}"):
                x = STEPS[name][0](x)
            x = x.realize() if random.random() < 0.3 else x
        return x

    blamed = [(each.message.split()[0], each.message.split(") of ")[1].split(";")[0]) for each in found(chain)]
    assert blamed == ([] if first is None else [(names[first], f"step{first}")])
