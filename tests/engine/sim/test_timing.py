"""Times against formulas. The device's round figures are in conftest.py."""

import numpy as np
import pytest

import kprof
from kprof import Tensor
from kprof.trace.spans import Kind

LATENCY, CYCLE = 100_000, 1000


def times(rows):
    return list(zip(rows["start_ps"].tolist(), rows["end_ps"].tolist(), strict=True))


def gemm_ps(m, k, n, passes=4):
    return (-(-m // 64) * -(-n // 64) * k * passes + 64 + 64 - 2) * CYCLE


@kprof.kernel
def read_on(x, programs, tl):
    if tl.program_id(0) in programs:
        tl.load(x, (16384,))


def test_a_lone_dma_takes_its_latency_and_its_bytes_over_the_bandwidth(simulate):
    trace, rows = simulate(read_on, 1, Tensor.empty(16384), [0], overrides={"queue.launch": "2 us"})
    assert times(rows[Kind.READ]) == [(2_000_000, 2_000_000 + 65536 * 10 + LATENCY)]
    assert trace.kernel(1).duration_ps == 2_000_000 + 65536 * 10 + LATENCY


def test_remote_memory_costs_more_than_local(simulate):
    link = {"chips": 2, "chip_link.bandwidth": "50 GB/s", "chip_link.latency": "1 us"}
    ends = [simulate(read_on, 32, Tensor.empty(16384), [pe], overrides=link) for pe in (0, 4, 16)]
    assert [rows[Kind.READ]["end_ps"].item() for _, rows in ends] == [
        65536 * 10 + LATENCY,
        65536 * 10 + LATENCY + 30_000,
        65536 * 20 + LATENCY + 1_000_000,
    ]
    assert [trace.kernel(1).link_bytes for trace, _ in ends] == [0, 0, 65536]


def test_two_pes_share_their_cubes_link_and_two_cubes_do_not(simulate):
    _, shared = simulate(read_on, 16, Tensor.empty(16384), [4, 5])
    _, apart = simulate(read_on, 16, Tensor.empty(16384), [4, 8])
    assert shared[Kind.READ]["end_ps"].max() == 2 * 65536 * 8 + LATENCY + 30_000
    assert apart[Kind.READ]["end_ps"].max() == 65536 * 10 + LATENCY + 30_000


def test_pes_share_an_hbm(simulate):
    _, rows = simulate(read_on, 16, Tensor.empty(16384), range(16), overrides={"cubes": 1, "pes": 16})
    assert rows[Kind.READ]["end_ps"].max() == 16 * 65536 * 2 + LATENCY


def test_a_copy_takes_hbm_bandwidth_from_a_kernel(capture):
    device = {"hbm.bandwidth": "100 GB/s", "host.bandwidth": "50 GB/s", "hbm.latency": "0 ns"}
    with capture(device) as run:
        x, big = Tensor.empty(16384), Tensor.empty(1 << 22)
        kprof.Queue("copy").copy(big, np.zeros(1 << 22, np.float32)).submit()
        read_on[1](x, [0])
    (read,) = (spans := run.trace.detail(run.trace.kernel(1)))[spans["kind"] == Kind.READ]
    assert read["end_ps"] - read["start_ps"] == 65536 * 20
    assert [copy.end_ps - copy.start_ps for copy in run.trace.copies] == [1_500_000 + (1 << 24) * 20]


def test_a_strided_load_pays_for_whole_bursts(simulate):
    @kprof.kernel
    def column(x, tl):
        tl.load(x, (100,), strides=(512,))

    _, rows = simulate(column, 1, Tensor.empty((100, 128)))
    assert times(rows[Kind.READ]) == [(0, 100 * 64 * 10 + LATENCY)]


@pytest.mark.parametrize(("dtype", "passes"), [("f32", 4), ("f16", 1)])
def test_a_lone_gemm_streams_k_once_for_each_fold(simulate, dtype, passes):
    @kprof.kernel
    def product(tl):
        tl.dot(tl.zeros((100, 32), dtype), tl.zeros((32, 130), dtype))

    trace, rows = simulate(product, 1)
    assert times(rows[Kind.GEMM]) == [(0, gemm_ps(100, 32, 130, passes))]
    assert (trace.kernel(1).flops, trace.kernel(1).bound) == (2 * 100 * 32 * 130, "compute")


def test_a_load_overlaps_a_gemm_and_its_first_use_waits(simulate):
    @kprof.kernel
    def overlap(x, tl):
        tile = tl.load(x, (16384,))
        product = tl.dot(tl.zeros((64, 64)), tl.zeros((64, 64)))
        tl.exp(tile)
        del product

    trace, rows = simulate(overlap, 1, Tensor.empty(16384))
    loaded = 65536 * 10 + LATENCY
    assert times(rows[Kind.GEMM]) == [(0, gemm_ps(64, 64, 64))]
    assert times(rows[Kind.READ]) == times(rows[Kind.WAIT_READ]) == [(0, loaded)]
    assert trace.kernel(1).duration_ps == loaded + 16384 // 128 * 4 * CYCLE


def test_two_loads_overlap_by_their_latency(simulate):
    @kprof.kernel
    def two(x, tl):
        tl.load(x, (1024,)) + tl.load(x, (1024,))

    _, rows = simulate(two, 1, Tensor.empty(1024))
    assert times(rows[Kind.READ]) == [(0, 40960 + LATENCY), (40960, 81920 + LATENCY)]


def test_each_command_follows_a_cpu_command_if_dispatch_costs_anything(simulate):
    @kprof.kernel
    def three(x, tl):
        tl.store(x, tl.load(x, (16,)) + 1)

    _, rows = simulate(three, 1, Tensor.empty(16), overrides={"pe.dispatch_cycles": 7})
    starts = [rows[kind]["start_ps"].item() for kind in (Kind.READ, Kind.MATH, Kind.WRITE)]
    assert times(rows[Kind.CPU]) == [(start - 7 * CYCLE, start) for start in starts]
    assert len(simulate(three, 1, Tensor.empty(16))[1][Kind.CPU]) == 0


def test_a_grid_larger_than_the_machine_runs_in_waves(simulate):
    @kprof.kernel
    def busy(tl):
        tl.cycles(1000)

    trace, rows = simulate(busy, (5, 7))
    assert sorted(rows[Kind.DONE][["program", "pe", "start_ps"]].tolist()) == [
        (program, program % 16, program // 16 * 1000 * CYCLE) for program in range(35)
    ]
    assert trace.kernel(1).duration_ps == 3 * 1000 * CYCLE


def test_a_dropped_tile_keeps_its_space_until_its_store_has_ended(simulate):
    @kprof.kernel
    def twice(x, tl):
        tl.store(x, tl.zeros((1024,)))
        tl.store(x, tl.zeros((1024,)))

    _, rows = simulate(twice, 1, Tensor.empty(1024), overrides={"pe.scratchpad": "6 KiB"})
    assert times(rows[Kind.WAIT_SCRATCHPAD]) == [(0, 40960 + LATENCY)]


def test_a_composite_returns_at_once_and_overlaps_its_reads_gemms_and_writes(simulate):
    @kprof.kernel
    def whole(a, out, tl):
        handle = tl.composite(op="gemm", a=tl.ref(a, (256, 256)), b=tl.ref(a, (256, 256)), out_ptr=out)
        tl.cycles(10)
        tl.wait(handle)

    _, rows = simulate(whole, 1, Tensor.empty((256, 256)), Tensor.empty((256, 256)))
    (composite,) = times(rows[Kind.COMPOSITE])
    assert times(rows[Kind.CPU]) == [(0, 10 * CYCLE)]
    assert times(rows[Kind.WAIT_COMPOSITE]) == [(10 * CYCLE, composite[1])]
    # Eight GEMMs back to back, after the first two blocks have come and before the last has left.
    block = 128 * 128 * 4 * 10
    assert composite == (0, 2 * block + LATENCY + 8 * gemm_ps(128, 128, 128) + block + LATENCY)


@pytest.mark.parametrize("seed", range(12))
def test_no_kernel_beats_the_roofline(capture, seed):
    rng = np.random.default_rng(seed)
    m, k, n = map(int, 2 ** rng.uniform(0, 10.5, 3))
    dtype, passes = [("f32", 4), ("f16", 1)][seed % 2]
    bandwidth = int(rng.choice([20, 800]))
    with capture({"hbm.bandwidth": f"{bandwidth} GB/s", "queue.launch": "0 ns"}, values=False) as run:
        x = Tensor.empty((m, k), dtype) @ Tensor.empty((k, n), dtype)
        (x.softmax().T.copy().realize().sum(axis=0) + x[Tensor([0] * m), 0]).realize()
    assert run.trace.kernel_count >= 3
    for kernel in run.trace.kernels:
        flops_per_ps = 16 * (2 * 64 * 64 / passes if "matmul" in kernel.name else 128) / CYCLE
        assert kernel.duration_ps >= max(kernel.flops / flops_per_ps, kernel.bytes * 1000 / bandwidth) > 0


def test_a_large_matmul_comes_near_the_peak(capture):
    with capture(values=False) as run:
        (Tensor.empty((1024, 1024)) @ Tensor.empty((1024, 1024))).realize()
    kernel = run.trace.kernel(1)
    assert kernel.bound == "compute"
    assert kernel.flops / kernel.duration_ps > 0.8 * 16 * 2 * 64 * 64 / 4 / CYCLE
