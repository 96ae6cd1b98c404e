import gc
import threading
import tracemalloc

import numpy as np
import pytest

import kprof
from kprof import Queue, Tensor
from kprof.engine.runtime import context
from kprof.trace import schema


def blocks(layers=4):
    rng = np.random.default_rng(0)
    weights = [Tensor(rng.standard_normal((96, 96), np.float32)) for _ in range(layers)]
    side, x = Tensor.empty(1 << 18), Tensor(rng.standard_normal((64, 96), np.float32))
    for step in range(4):
        if step == 2:  # traffic beside the kernels, and a second launch that wants their PEs
            Queue("copy").copy(side, np.zeros(1 << 18, np.float32)).submit()
            Queue("compute").launch(spin, 5, Tensor.empty(4096)).submit()
        for w in weights:
            x = (x.layer_norm() @ w).softmax() + x
        x.realize()
    return x.numpy()


@kprof.kernel
def spin(x, tl):
    for _ in range(20):
        with tl.lock():
            tl.store(x, tl.load(x, (4096,)))


def test_reused_fresh_and_stepped_launches_are_equal(capture, events):
    results = {}
    for way in ("reused", "fresh", "stepped"):
        with capture() as run:
            machine = context.current().driver.machine
            machine.reuse, machine.always_yield = way == "reused", way == "stepped"
            values = blocks()
        results[way] = events(run.trace), values.tolist()
        details = len({kernel.detail_id for kernel in run.trace.kernels})
        assert (details < run.trace.kernel_count - 10) if way == "reused" else (details == run.trace.kernel_count)
    assert results["reused"] == results["fresh"] == results["stepped"]
    assert len({k.duration_ps for k in run.trace.kernels if k.name == "matmul"}) > 1  # contention did show


@pytest.mark.parametrize("options", [{"tile_values": True}, {"values": False}])
def test_how_values_are_computed_changes_no_event(capture, events, options):
    def model():
        table = Tensor(np.ones((50, 64), np.float32))
        (table[Tensor([3, 1, 4])] @ table.T).softmax().argmax(axis=-1).realize()

    with capture() as plain:
        model()
    with capture(**options) as other:
        model()
    assert events(plain.trace) == events(other.trace)
    assert [kernel.estimated for kernel in other.trace.kernels] == [1, 0, 0]


def test_without_values_masks_and_positions_are_computed_and_other_reads_name_the_flag(capture, this_line):
    with capture(values=False):
        positions = Tensor.arange(3) + Tensor([1, 1, 1])
        assert (positions[:, None] >= positions).sum(axis=1).tolist() == [1, 2, 3]
        weights = Tensor(np.ones((3, 3), np.float32))
        for tensor in (weights, weights.argmax(axis=0) + positions, Tensor.empty(3).argmax()):
            with pytest.raises(kprof.NoValuesError, match=rf"test_runtime.py:{this_line() + 1} .*\(--no-values\)"):
                tensor.numpy()
        huge = Tensor.empty((1 << 15, 1 << 15)).realize()
        mappings = [buffer.block.mapping for buffer in context.current().driver.allocator.live.values()]
    assert huge.nbytes in [mapping.size_bytes for mapping in mappings]
    assert all(mapping.size_bytes < 4096 for mapping in mappings if "data" in vars(mapping))


def test_tensors_move_between_recordings(capture):
    w = Tensor(np.arange(4.0))
    with capture(values=False):
        lost = (w + 1).realize()
    assert w.tolist() == [0, 1, 2, 3]
    with capture() as run:
        kept = w * 2
    assert [copy.name for copy in run.trace.copies] == ["w"]
    assert kept.tolist() == [0, 2, 4, 6]
    assert (kept + w).tolist() == [0, 3, 6, 9]
    with pytest.raises(kprof.NoValuesError):
        lost.numpy()


def test_the_end_of_a_run_realises_what_is_held_and_unused(capture):
    earlier = Tensor([1.0]).sin()
    with capture() as run:
        used = Tensor([1.0]).exp()
        held = used.log()
        Tensor([1.0]).cos()
    assert [kernel.name for kernel in run.trace.kernels] == ["exp_log"]
    assert (held.item(), earlier.item()) == (1, np.sin(1))


def test_memory_returns_when_tensors_are_dropped_and_stays_flat_in_a_loop(capture):
    with capture() as run:
        x = Tensor(np.ones((64, 64), np.float32))
        for _ in range(50):
            x = (x @ x).softmax().realize()
        del x
        kprof.synchronize()
        assert context.current().driver.machine.memory.used_bytes == 0
    assert run.trace.peak_bytes <= 7 * 64 * 64 * 4
    assert all(buffer.end_ps is not None for buffer in run.trace.rows(schema.Buffer))


def test_a_full_device_frees_what_it_can_and_then_lists_what_is_live(capture):
    with capture({"hbm.capacity": "1 MiB", "cubes": 1}) as run:
        for _ in range(4):
            cycle = [Tensor.zeros(150_000).realize()]
            cycle.append(cycle)
            del cycle
        weights = Tensor.zeros(150_000).realize()
        with pytest.raises(kprof.OutOfMemory, match=r"(?s)each holds 1.00 MiB.*weights, 586 KiB, from test_runtime"):
            (weights + 1).realize()
        assert weights.sum().item() == 0
    assert [finding.kind for finding in run.trace.findings] == ["out-of-memory"]


def test_a_capture_gives_the_collector_back(capture):
    with capture():
        assert not gc.isenabled()
    assert gc.isenabled()


def test_threads_can_share_the_device(capture):
    results = {}

    def work(n):
        results[n] = [(Tensor.full((32, 32), float(n)) @ Tensor.ones((32, 32))).max().item() for _ in range(5)]

    with capture():
        threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
        for thread in threads:
            thread.start()
        work(9)
        for thread in threads:
            thread.join()
    assert results == {n: [32 * n] * 5 for n in (0, 1, 2, 3, 9)}


def test_a_spoiled_tensor_is_whole_again_once_all_of_it_is_written(capture):
    @kprof.kernel
    def fill(src, dst, tl):
        tl.store(dst, tl.load(src, (2,)))

    with capture():
        spoiled = [Tensor([1, 1])[Tensor([0, 9])].realize() for _ in range(2)]
        for _ in spoiled:
            with pytest.raises(kprof.OutOfBounds):
                kprof.synchronize()
        derived = Tensor.empty(2, "i64")
        fill[1](spoiled[0], derived)
        spoiled[0][:1] = 3
        for tensor in (spoiled[0], derived):
            with pytest.raises(kprof.NoValuesError, match="failed"):
                tensor.numpy()
        spoiled[0][...] = 4
        fill[1](spoiled[0], spoiled[1])
        assert spoiled[1].tolist() == [4, 4]


def test_only_fills_and_uploads_are_setup_and_a_dummy_input_is_really_loaded(capture):
    with capture() as run:
        (Tensor.ones((64, 64)).softmax() * (Tensor.arange(64) > 3).realize()).realize()
    assert [(k.name, k.setup) for k in run.trace.kernels] == [("gt", 0), ("fill", 1), ("softmax_mul", 0)]
    assert run.trace.kernel(3).bytes == 2 * 64 * 64 * 4 + 64


def test_what_numpy_computes_on_the_host_is_listed(capture):
    with capture() as run:
        x = Tensor(np.eye(4))
        assert np.allclose(np.dot(x, x), np.einsum("ij,jk", x, x))
    assert ([k.name for k in run.trace.kernels], run.trace.host_fallbacks) == (["matmul"], {"numpy.einsum": 1})


@pytest.mark.parametrize("seed", range(12))
def test_reuse_changes_nothing_among_random_overlapping_queues(capture, events, seed):
    builder = kprof.ir.Builder("increment")
    buffer, i = builder.buffer("x", "f32"), builder.global_id(8192, 1024)
    builder.store(buffer, i, builder.load(buffer, i) + 1)
    program, runs = builder.finish(), []
    for reuse in (True, False):
        rng = np.random.default_rng(seed)
        with capture({"host.submit": "300 ns", "host.latency": "700 ns"}) as run:
            context.current().driver.machine.reuse = reuse
            tensors, polled = [Tensor.empty(8192).realize() for _ in range(4)], kprof.Signal()
            queues = [Queue("compute"), Queue("compute"), Queue("copy")]
            for action in rng.integers(8, size=60).tolist():
                if action < 2:
                    queues[action].launch(program, None, tensors[action]).submit()
                elif action == 2:
                    queues[2].copy(tensors[2], np.zeros(8192, np.float32)).submit()
                elif action < 6:
                    kprof.ir.launch(program, tensors[3])
                elif action == 6:
                    assert polled.value == 0
                else:
                    kprof.synchronize()
        runs.append((events(run.trace), len({kernel.detail_id for kernel in run.trace.kernels})))
    assert runs[0][0] == runs[1][0] and runs[0][1] < runs[1][1]


def test_a_view_of_what_a_run_without_values_only_read_has_its_own_elements(capture):
    array = np.arange(20, dtype=np.float32)
    flat, grid = Tensor(array), Tensor(array.reshape(4, 5))
    with capture(values=False):
        (flat.sum() + grid.sum()).realize()
    assert (flat[4:8].tolist(), grid[2].tolist()) == ([4, 5, 6, 7], [10, 11, 12, 13, 14])


def test_a_plan_too_large_for_the_device_lists_what_is_live_at_its_peak(capture, this_line):
    def model():
        column, row = Tensor.ones((1 << 40, 1)), Tensor.ones((1, 1 << 40))
        return ((column @ row) @ (column @ row)).sum(), this_line()

    with pytest.raises(kprof.OutOfMemory), capture() as run:
        total, line = model()
        total.realize()
    (finding,) = run.trace.findings
    assert finding.kind == "out-of-memory" and "no HBM has room for the compute arena" in finding.message
    peak = finding.message.partition("Live in the arena at its peak:")[2]
    assert f"3 × matmul, {3 * 4 * 2**40} TiB, from test_runtime.py:{line}" in peak


def test_an_upload_is_on_the_host_once(capture):
    array = np.ones(1 << 22, np.float32)
    tracemalloc.start()
    try:
        with capture():
            weights = Tensor(array)
            assert weights.max().item() == 1
            _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert array.nbytes < peak < 1.5 * array.nbytes


def test_a_write_does_not_reach_another_upload_of_the_same_snapshot(capture):
    @kprof.kernel
    def double(x, tl):
        tl.store(x, 2 * tl.load(x, (4,)))

    with capture():
        source = Tensor(np.ones(4, np.float32))
        fused, tiled, copied = (source.replicate().realize() for _ in range(3))
        fused += 2
        double[1](tiled)
        kprof.synchronize()
        Queue("copy").copy(copied, np.zeros(4, np.float32)).submit()
        kprof.synchronize()
        assert [each.sum().item() for each in (fused, tiled, copied, source)] == [12, 8, 0, 4]
