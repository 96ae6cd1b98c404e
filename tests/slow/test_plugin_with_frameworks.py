"""The pytest plugin with PyTorch, Triton and xdist."""

import pytest

pytest_plugins = ["pytester"]
pytestmark = pytest.mark.slow


def test_a_gpu_test_module_runs_as_it_is_and_leaves_its_neighbours_alone(pytester):
    pytester.makepyfile("""
        import pytest, torch, triton, triton.language as tl

        @triton.jit
        def double(x, out, count, BLOCK: tl.constexpr):
            at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(out + at, tl.load(x + at, mask=at < count) * 2, mask=at < count)

        @pytest.fixture
        def x():
            with torch.no_grad(), torch.device("cuda"):
                yield torch.randn(1000).exp()

        @pytest.fixture(scope="module")
        def model():
            return torch.nn.Linear(1000, 8)

        @pytest.mark.kprof(check=True)
        def test_kernel(x, kprof_run):
            out = torch.empty_like(x)
            double[(4,)](x, out, 1000, BLOCK=256)
            assert [kernel.name for kernel in kprof_run.trace.kernels] == ["double"]
            torch.testing.assert_close(out, x * 2)

        @pytest.mark.kprof(expect="out-of-bounds")
        def test_stray(x):
            with pytest.raises(IndexError):
                double[(4,)](x, x.clone(), 1024, BLOCK=256)
                torch.cuda.synchronize()

        @pytest.mark.kprof(max_time="1 s")
        def test_fallback(x):
            torch.linalg.svdvals(x.view(10, 100) + 1).tolist()

        times = set()

        @pytest.mark.parametrize("turn", range(2))
        def test_takes_the_same_time_in_any_order(kprof_run, model, x, turn):
            assert model.cuda()(x).is_cuda
            times.add(kprof_run.trace.time_ns)
            assert len(times) == 1

        def test_neighbour(model):
            from torch.utils._triton import has_triton_package
            assert not torch.cuda.is_available() and not has_triton_package()
            assert model(torch.ones(1000)).isfinite().all()
    """)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=6)
    result.stdout.fnmatch_lines(["*::test_fallback: *svd*missing from the time"])


def test_the_setting_lets_a_conftest_import_triton(pytester):
    pytester.makeconftest("import triton")
    pytester.makepyfile("import triton.language\ndef test_nothing(): pass")
    pytester.makeini("[pytest]\nkprof_triton = true")
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_workers_keep_one_trace_for_each_failure_and_the_summary_names_them(pytester):
    pytester.makepyfile("""
        import numpy as np, pytest, kprof

        @pytest.mark.parametrize("size", [1, 2, 3000, 4000])
        @pytest.mark.kprof(max_memory="4 KiB")
        def test_size(size):
            (kprof.Tensor(np.ones(size, np.float32)) + 1).numpy()
    """)
    result = pytester.runpytest_subprocess("-n", "2")
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(["trace of *3000*: kprof view kprof-traces/*", "trace of *4000*"])
    assert sorted(path.name.split("-")[1] for path in pytester.path.glob("kprof-traces/*")) == ["3000", "4000"]
