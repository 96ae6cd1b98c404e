"""The `nan` check on PyTorch's ops, against what PyTorch itself computes."""

import os
import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import kprof

SEEDS = range(int(os.environ.get("KPROF_SEEDS", 8)))
INF = float("inf")


@pytest.fixture
def found(capture):
    def run(function):
        torch.manual_seed(0)
        with capture(check=True) as recorded:
            if isinstance(result := function(), torch.Tensor):
                result.tolist()
        return [each for each in recorded.trace.findings if each.kind == "nan"]

    return run


def t(*values, **options):
    return torch.tensor(values, dtype=torch.float32, **options)


class Distance(nn.Module):
    def __init__(self, eps):
        super().__init__()
        self.eps, self.centre = eps, nn.Parameter(t(1, 2))

    def forward(self, x):
        squares = ((x - self.centre) ** 2).sum(-1)
        return (squares + self.eps).sqrt()


def test_a_backward_nan_is_the_gradient_of_its_forward_line(found):
    def train(eps):
        model = nn.Sequential(nn.Identity(), Distance(eps))
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(3):
            model(t([3, 4], [1, 2])).sum().backward()
            optimizer.step()

    (finding,) = found(lambda: train(0))
    line = Distance.forward.__code__.co_firstlineno
    assert finding.message.startswith(f"the gradient of pow at test_nan_check.py:{line + 1} made a NaN from inf * 0")
    assert f"the inf came from the gradient of sqrt at test_nan_check.py:{line + 2}: 1 / 0" in finding.message
    assert "backward/Sequential/1" in finding.message
    assert not found(lambda: train(1e-6))


def _attend(q, v, mask=None):
    return F.scaled_dot_product_attention(q[None, None], q[None, None], v[None, None], mask)


def _where_gradient():
    x = t(4, -1, requires_grad=True)
    torch.where(x > 0, x.sqrt(), 0).sum().backward()
    return x.grad


def _half_adam():
    weight = nn.Parameter(t(1, 2).half())
    weight.grad = t(1, 0).half()
    torch.optim.Adam([weight]).step()
    return weight


FAULTS = {
    "not filtered": (lambda: t(1, -1, -2).log()[t(1, 1, 0) > 0], "log at", "log(-1)"),
    "in place": (lambda: (t(1, -2) * 1).log_(), "log at", "log(-2)"),
    "softmax": (lambda: t([1, 2]).masked_fill(torch.tensor(True), -INF).softmax(-1), "softmax at", "all -inf"),
    "attention": (lambda: _attend(t([1e20, 1e20], [1, 1]), t([1, 1], [1, 1])), "attention at", "overflows f32"),
    "scan": (lambda: t(1, INF, 2, -INF).cumsum(0), "cumsum at", "inf + -inf, at element [3]"),
    "scatter": (lambda: t(0, 0).index_add(0, torch.tensor([1, 1]), t(INF, -INF)), "index_add at", "inf + -inf"),
    "convolution": (lambda: F.conv1d(t([[1, INF, 1]]), t([[0, 1]]), padding=1), "conv at", "inf"),
    "empty mean": (lambda: F.cross_entropy(t([1, 2]), torch.tensor([-100])), "nll_loss at", "0 / 0"),
    "accuracy": (lambda: (t([1, -1]).log().argmax(-1) == 0).float().mean(), "log at", "log(-1)"),
    "gradient under where": (_where_gradient, "sqrt(-1)", "the backward pass spreads it"),
    "optimizer": (_half_adam, "0 / 0", "optimizer"),
    "fallback": (lambda: torch.special.ndtri(t(0.5, 2) * 1) + 1, "ndtri at", "ndtri(2), at element [1] on the host"),
    "number": (lambda: torch.tensor(-1.0).log() + t(1, 2), "log at", "log(-1)"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_one_finding(found, name):
    function, *phrases = FAULTS[name]
    assert function().isnan().any() or name == "accuracy"
    (finding,) = found(function)
    assert [phrase for phrase in phrases if phrase not in finding.message] == [], finding.message


def _masked_in_place():
    y = t(1, -1).log()
    y[y.isnan()] = 0
    return y


def _safe_gradient():
    x = t(4, -1, requires_grad=True)
    torch.where(x > 0, torch.where(x > 0, x, 1).sqrt(), 0).sum().backward()
    return x.grad


CLEAN = {
    "safe input": _safe_gradient,
    "filtered": lambda: (y := t(1, -1).log())[~y.isnan()] + y.masked_select(y >= 0),
    "where": lambda: torch.where((x := t(1, -1)) > 0, y := x.log(), 0) + y.numel(),
    "nan_to_num": lambda: (y := t(1, -1).log()).nan_to_num() + y.numel(),
    "masked_fill": lambda: (y := t(0, 1) / t(0, 1)).masked_fill(y.isnan(), 0),
    "masked in place": _masked_in_place,
    "isfinite": lambda: torch.where((y := t(1, -1).log()).isfinite(), y, 0),
    "nanmean": lambda: t(1, -1).log().nanmean(),
    "decompositions": lambda: torch.xlogy(t(0, 1), t(0, 1)) + t(0, 1).sinc() + torch.special.entr(t(0, 1)),
    "logsumexp": lambda: t([-INF, -INF], [0, 1]).logsumexp(1) + torch.logaddexp(t(-INF, 0), t(-INF, 0)),
    "empty row of attention": lambda: _attend(t([1, 2], [3, 4]), t([1, 2], [3, 4]), t([0, 0], [1, 0]).bool()),
    "literal": lambda: torch.full((3,), float("nan")) + 1,
    "divergence": lambda: F.kl_div(t(1, 2).log_softmax(0), t(0, 1), reduction="sum"),
}


@pytest.mark.parametrize("name", CLEAN)
def test_what_is_discarded_or_meant_is_no_finding(found, name):
    assert found(CLEAN[name]) == []


def test_a_gradient_scalers_overflows_are_expected_and_others_are_not(found):
    def train(scaled):
        model = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 2))
        optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler("cpu", 2.0**30)
        for _ in range(2):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = model(torch.randn(3, 4)).float().square().mean()
            if not scaled:
                (loss * 2.0**30).backward()
                return
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() == 2.0**28

    assert found(lambda: train(True)) == []
    assert "to f16" in found(lambda: train(False))[0].message


STEPS = (
    *(torch.log, torch.sqrt, torch.exp, torch.asin, torch.relu, torch.rsqrt, torch.log1p, torch.tanh, F.gelu, F.silu),
    *(lambda x: x - x.T, lambda x: x / x.T, lambda x: x * 60, lambda x: x @ x, lambda x: x**1.5, lambda x: x.cumsum(1)),
    *(lambda x: x.softmax(0), lambda x: F.layer_norm(x, (4,)), lambda x: x.half().float(), lambda x: x.clone().sqrt_()),
)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_first_nan_of_a_random_chain_is_the_one_that_pytorch_makes(found, seed):
    rng = random.Random(seed)
    start, steps = t(*([rng.randrange(4) for _ in range(4)] for _ in range(4))), rng.choices(STEPS, k=6)
    values, first = start, None
    for nth, step in enumerate(steps):
        if (values := step(values)).isnan().any():
            first, steps = nth, [*steps[: nth + 1], torch.tanh, F.gelu]
            break

    def chain():
        x, held = start, []
        for nth, step in enumerate(steps):
            with kprof.region(f"step{nth}"):
                x = step(x)
            held += [x] * (rng.random() < 0.3)
        return x

    blamed = [each.message.split(") of ")[1].split(";")[0] for each in found(chain)]
    assert set(blamed) == (set() if first is None else {f"step{first}"})


def test_an_op_on_the_host_that_is_not_elementwise_describes_its_inputs(capture):
    with capture(check=True) as run:
        torch.linalg.matrix_exp(torch.tensor([[float("inf"), 1.0], [-2.0, 0.0]])).tolist()
    assert any("it was given f32[2, 2] from -2 to inf" in each.message for each in run.trace.findings)
