"""A program that spins, and the other queues that can end its spin."""

import linecache

import numpy as np
import pytest

import kprof
from kprof import Queue, Tensor
from kprof.trace.spans import Kind


@kprof.kernel
def wait_for(flag, tl):
    """The tile language has no word for a spin, and a Triton kernel cannot be put on an explicit queue."""
    mapping = tl.ref(flag, (1,)).mapping
    while True:
        tile, seen = tl.load(flag, (1,)), {mapping: mapping.changes}
        if int(tile):
            return
        tl._port.watch(seen, "flag")


@kprof.kernel
def set_flag(flag, tl):
    tl.cycles(20_000)
    tl.store(flag, tl.zeros((1,), "i32") + 1)


RELEASES = {
    "tile kernel": lambda queue, flag: queue.launch(set_flag, 1, flag),
    "copy": lambda queue, flag: queue.launch(idle, 1).copy(flag, np.ones(1, np.int32)),
}


@kprof.kernel
def idle(tl):
    tl.cycles(20_000)


@pytest.mark.parametrize("how", RELEASES)
def test_a_write_from_another_queue_ends_a_spin(capture, how):
    with capture() as run:
        flag = Tensor(np.zeros(1, np.int32)).realize()
        kprof.synchronize()
        Queue("compute", "first").launch(wait_for, 1, flag).submit()
        RELEASES[how](Queue("compute", "second"), flag).submit()
        kprof.synchronize()
    (launch,) = (each for each in run.trace.kernels if each.name == "wait_for")
    rows = run.trace.detail(launch)
    (spin,) = rows[rows["kind"] == Kind.WAIT_LOCK]
    assert spin["end_ps"] - launch.start_ps > 20_000_000


def test_a_spin_that_nothing_ends_is_a_finding(capture):
    with pytest.raises(kprof.Deadlock) as caught, capture():
        import triton
        import triton.language as tl

        @triton.jit
        def poll(address):
            while tl.atomic_add(address, 0) == 0:
                pass

        poll[(100,)](Tensor(np.zeros(1, np.int32)), num_warps=4)
        kprof.synchronize()
    ((path, line),) = caught.value.sources[:1]
    assert "atomic_add" in linecache.getline(path, line)
    assert f"programs 0-63 of poll spin at test_spins.py:{line} on 'address" in str(caught.value)
    assert "36 of the 100 programs of poll never became resident" in str(caught.value)
