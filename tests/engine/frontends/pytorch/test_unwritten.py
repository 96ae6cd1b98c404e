"""`undefined-read` for `torch.empty`, on the device and on the host."""

import copy

import pytest
import torch
from torch.nn import functional


def kernel_written(x, count):
    x[:count] = torch.arange(count, device=x.device) * 2.0


def host_written(x, count):
    x[:count].fill_(2)


READS = {
    "print": repr,
    "tolist": lambda x: x.tolist(),
    "item": lambda x: x[-1].item(),
    "sum": lambda x: x.sum().item(),
    "allclose": lambda x: torch.allclose(x, torch.ones_like(x)),
    "numpy": lambda x: x.cpu().numpy(),
    "fallback": lambda x: torch.unique(x),
    "pad": lambda x: functional.pad(x, (1, 1)).tolist(),
    "clone": lambda x: x.clone().double().tolist(),
}


@pytest.fixture
def findings(capture):
    def run(script):
        with capture(check=True) as recorded:
            script()
        return recorded.trace.findings

    return run


@pytest.mark.parametrize("write", [kernel_written, host_written])
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_reading_past_what_was_written_is_one_finding_at_both_lines(findings, this_line, write, read):
    def script(count):
        x = torch.empty(8, device="cuda")
        write(x, 6)
        read(x[:count])

    made = this_line() - 4
    (found,) = findings(lambda: script(7))
    assert found.kind == "undefined-read" and "[6], " in found.message
    assert f"made at test_unwritten.py:{made}" in found.message
    assert not findings(lambda: script(6))


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize(
    "make", [torch.empty, lambda n: torch.empty_like(torch.ones(n)), lambda n: torch.ones(1).new_empty(n).cuda()]
)
def test_an_empty_tensor_of_any_size_is_undefined_until_it_is_filled(findings, make, size):
    assert [found.kind for found in findings(lambda: (make(size) + torch.ones(size)).tolist())] == ["undefined-read"]
    assert not findings(lambda: (make(size).normal_() + torch.ones(size)).tolist())


def test_usual_ways_to_fill_an_empty_tensor_are_clean(findings):
    def script():
        a = torch.randn(4, 4)
        torch.addmm(torch.empty(4, 4), a, a, beta=0).tolist()
        torch.baddbmm(torch.empty(1, 4, 4), a[None], a[None], beta=0).tolist()
        torch.mm(a, a, out=torch.empty(4, 4)).tolist()
        torch.nn.init.orthogonal_(torch.empty(4, 4)).tolist()
        torch.empty(4, 4).masked_fill_(a < 100, 0).tolist()
        torch.empty(4, dtype=torch.long).scatter_(0, a[0].argsort(), torch.arange(4)).tolist()
        copy.deepcopy(torch.nn.Linear(4, 4, device="meta").to_empty(device="cpu")).to("meta")
        through_numpy = torch.empty(4, 4)
        through_numpy[0] = 1
        through_numpy.numpy()[1:] = 2
        (through_numpy @ a).tolist()
        halves = torch.empty(4, 4, device="cuda")
        halves[:2] = a[:2].cuda() * 2
        halves.cpu()[:2].numpy()
        halves[torch.arange(4) < 2].tolist()
        halves[2:].uniform_()
        (halves + 1).tolist()

    assert not findings(script)


def test_attention_over_a_cache_may_read_only_the_written_part(findings):
    def script(extra):
        keys, values = torch.empty(2, 1, 2, 16, 8, device="cuda")
        for step in range(3):
            new = torch.randn(1, 2, 1, 8, device="cuda") * 2
            keys[:, :, step : step + 1] = values[:, :, step : step + 1] = new
            seen = step + 1 + extra
            functional.scaled_dot_product_attention(new, keys[:, :, :seen], values[:, :, :seen]).sum().item()

    assert not findings(lambda: script(0))
    assert [(found.kind, found.repeats) for found in findings(lambda: script(1))] == [("undefined-read", 2)]


def test_a_tiny_empty_tensor_goes_to_a_kernel_without_values(capture):
    with capture(check=True, values=False) as run:
        import triton
        import triton.language as tl

        @triton.jit
        def clear(out):
            tl.store(out, 0.0)

        clear[(1,)](torch.empty(1, device="cuda"))
    assert [each.name for each in run.trace.kernels] == ["clear"] and not run.trace.findings
