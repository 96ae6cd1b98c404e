import resource

import pytest

import kprof
from kprof.trace import keeping

pytestmark = pytest.mark.slow

TILE = "@kprof.kernel\ndef idle(tl): pass\n"
RUNAWAYS = {
    "tile": (TILE + "idle[100_000, 100_000]()", "past the limit of 16,777,216"),
    "queue": (TILE + "kprof.Queue('compute').launch(idle, 10**9).submit()", "past the limit of 16,777,216"),
    "triton": (
        "import triton\n@triton.jit\ndef idle(x): pass\nidle[(2**30,)](Tensor(np.ones(4)))",
        "past the limit of 16,777,216",
    ),
    "built": (
        "b = kprof.ir.Builder('idle'); n = b.size('n'); x = b.buffer('x', 'f32', 4)\n"
        "i = b.global_id(covering=n, threads=32)\nwith b.guard(i < 4): x[i] = 1.0\n"
        "kprof.ir.launch(b.finish(), 2**40, Tensor.zeros(4))",
        "past the limit of 16,777,216",
    ),
    "regions": (
        "import contextlib\nstack = contextlib.ExitStack()\nwhile True: stack.enter_context(kprof.region('a'))",
        "past the limit of 256 regions",
    ),
    "graph": ("x = Tensor(np.ones(4))\nwhile True: x = -x", "past the limit of 500,000"),
}


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


@pytest.mark.parametrize("name", RUNAWAYS)
def test_what_runs_away_is_refused_at_its_line_under_a_cap_on_memory_and_time(cli, script, name):
    body, message = RUNAWAYS[name]
    done = cli("run", script(body).name, preexec_fn=capped)
    assert done.returncode == 1 and "kprof.LimitError" in done.stderr and message in done.stderr
    assert body.rpartition("\n")[2] in done.stderr and done.stderr.count('  File "') == 1


def test_a_trace_loses_detail_at_half_of_its_limit_and_the_run_ends_at_the_limit(cli, script, tmp_path):
    body = "x = Tensor(np.ones(256))\nwhile True: x = (x + 1).realize()"
    done = cli("run", script(body).name, "--max-trace-size", "2MiB", preexec_fn=capped)
    assert done.returncode == 1 and "the trace has reached its limit of 2.00 MiB" in done.stderr
    assert "none was kept from kernel" in done.stdout
    with kprof.open(tmp_path / "model.kprof") as trace:
        assert 100 < keeping.cut_at(trace) < trace.kernel_count and trace.kernels[-1].end_ps
    assert (tmp_path / "model.kprof").stat().st_size < 8 << 20


def test_a_chain_of_100_000_ops_runs_and_is_dropped_with_a_short_stack(cli, script):
    body = """
        import sys
        sys.setrecursionlimit(150)
        x, w = Tensor(np.zeros((4, 4), np.float32)), Tensor(np.eye(4, dtype=np.float32))
        for step in range(100_000):
            x = x + 1 if step % 100 else (x @ w).T
        print(x[0, 0].item())
        for step in range(10_000):
            x[0, 0] = step
            x = x @ w
        del x
    """
    done = cli("run", script(body).name, preexec_fn=capped)
    assert (done.returncode, done.stderr) == (0, "") and done.stdout.startswith("99000.0\n")
