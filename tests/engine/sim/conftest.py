import numpy as np
import pytest

from kprof.trace.spans import Kind

# Round figures: a byte takes 10 ps in a DMA engine, 2 in HBM and 8 on a cube's link; a cycle is 1000 ps.
PLAIN = {
    "pe.dispatch_cycles": 0,
    "pe.dma.bandwidth": "100 GB/s",
    "hbm.bandwidth": "500 GB/s",
    "hbm.latency": "100 ns",
    "cube_link.bandwidth": "125 GB/s",
    "cube_link.latency": "30 ns",
    "queue.launch": "0 ns",
}


@pytest.fixture
def simulate(capture):
    """Runs a kernel on a plain device. Gives its rows of each kind, with times from the launch's start."""

    def run(kernel, grid, *args, overrides=None, **options):
        with capture(PLAIN | (overrides or {}), **options) as recording:
            kernel[grid](*args)
        trace, launch = recording.trace, recording.trace.kernels[-1]
        rows = np.concatenate([trace.detail(launch), trace.detail(launch, "programs")])
        rows["start_ps"] -= launch.start_ps
        rows["end_ps"] -= launch.start_ps
        rows = rows[np.lexsort((rows["pe"], rows["start_ps"]))]
        return trace, {kind: rows[rows["kind"] == kind] for kind in Kind}

    return run
