"""Chains of waits, and loops that cannot end. A loop that would end is never stopped."""

import itertools
import threading
import time

import numpy as np
import pytest

import kprof
from kprof import Queue, Signal, Tensor
from kprof.trace.spans import Kind

LONG = 700  # polls: well past the point at which an endless loop is caught


def links(error):
    return str(error).split("\n  ")[1:]


def test_the_chain_runs_from_the_host_to_the_missing_setter(capture, this_line):
    with pytest.raises(kprof.Deadlock) as raised, capture() as run:
        a, b, c = Signal("a"), Signal("b"), Signal("c", 1)
        _, line = Queue("copy", "last").wait(c, 2).signal(b, 1).submit(), this_line()
        Queue("copy", "middle").wait(b, 1).signal(a, 3).submit()
        a.wait(3)
    host, middle, last = links(raised.value)
    assert host.startswith(f"the host waits at test_deadlocks.py:{line + 2} for signal 'a' to reach 3; it holds 0")
    assert middle.startswith(f"queue middle waits at test_deadlocks.py:{line + 1} for signal 'b' to reach 1")
    assert last.endswith("'c' to reach 2; it holds 1, and nothing submitted sets it that high")
    (finding,) = run.trace.findings
    assert run.trace.finding_locations(finding)[0] == (__file__, line) and "'c' only got to 1" in finding.hint


def test_a_cycle_is_named_in_its_order(capture):
    with pytest.raises(kprof.Deadlock) as raised, capture():
        signals = [Signal() for _ in range(3)]
        for at in range(3):
            Queue("copy", f"q{at}").wait(signals[at], 1).signal(signals[(at + 1) % 3], 1).submit()
    assert links(raised.value)[-1].endswith("cycle: queue q0 → queue q2 → queue q1 → queue q0")


def test_a_long_chain_keeps_both_of_its_ends(capture):
    with pytest.raises(kprof.Deadlock) as raised, capture():
        signals = [Signal(f"s{at}") for at in range(41)]
        for at in range(40):
            Queue("copy").wait(signals[at], 1).signal(signals[at + 1], 1).submit()
        signals[-1].wait(1)
    assert len(links(raised.value)) < 15 and "'s0'" in links(raised.value)[-1] and "'s0'" in raised.value.hint


def is_set(flag, tl):
    return tl.load(flag, 1).data[0] != 0


def in_the_test(flag, tl):
    while tl.load(flag, 1).data[0] == 0:
        pass


def counting_turns(flag, tl):
    turns = 0
    while True:
        if is_set(flag, tl):
            break
        turns += 1
        tl.cycles(10)


def under_a_lock(flag, tl):
    while True:
        with tl.lock():
            if tl.load(flag, 1) > 0:
                return


def with_a_heartbeat(flag, tl):
    while not int(tl.load(flag, 1)):
        tl.store(flag + 4, tl.full(1, 7, "i32"))


def on_several(flag, tl):
    while not any(tl.load(flag + 4 * at, 1).data[0] for at in (0, 2)):
        pass


SPINS = [in_the_test, counting_turns, under_a_lock, with_a_heartbeat, on_several]


def spinning(spin, is_released):
    @kprof.kernel
    def handshake(flag, tl):
        if tl.program_id(0) < 2:
            spin(flag, tl)
        elif is_released:
            tl.cycles(2_000_000)
            with tl.lock():
                tl.store(flag, tl.full(1, 1, "i32"))

    handshake[3](Tensor(np.zeros(3, np.int32)))


@pytest.mark.parametrize("spin", SPINS)
def test_a_tile_kernels_spin_is_a_deadlock_only_if_nothing_ends_it(capture, spin):
    words = r"programs 0-1 of handshake spin at test_deadlocks.py:\d+ on 'flag'"
    with pytest.raises(kprof.Deadlock, match=words), capture():
        spinning(spin, False)
    with capture() as run:
        spinning(spin, True)
    assert not run.trace.findings


def test_a_spin_that_forgets_to_load_again_is_told_so(capture):
    @kprof.kernel
    def stale(flag, tl):
        seen = tl.load(flag, 1)
        while seen.data[0] == 0:
            pass

    with pytest.raises(kprof.Deadlock, match="loads nothing") as raised, capture():
        stale[1](Tensor([0]))
    assert "load the flag again" in raised.value.hint


def test_the_script_ends_a_spin_by_writing_a_mapped_array(capture):
    with capture() as run:
        flag, clock = np.zeros(1, np.int32), Signal()
        kprof.kernel(lambda flag, tl: in_the_test(flag, tl))[1](Tensor.mapped(flag))
        for _ in range(3000):  # long enough for the kernel to fall asleep
            assert clock.value == 0
        flag[0] = 1
        kprof.synchronize()
    rows = run.trace.detail(run.trace.kernels[0])
    assert Kind.WAIT_LOCK in rows["kind"] and not run.trace.findings


def with_a_limit(poll):
    tries = 0
    while not poll():
        tries += 1
        if tries > LONG:
            break


def with_an_iterator(poll):
    tries = itertools.count()
    while not poll() and next(tries) < LONG:
        pass


def over_equal_items(poll):
    for _ in [0] * LONG:
        while poll():
            pass


def entered_afresh(poll):
    for _ in itertools.repeat(None, LONG):
        while True:
            if not poll():
                break


def called_afresh(poll):
    def once():
        while True:
            if not poll():
                return

    for _ in itertools.repeat(None, LONG):
        once()


def with_a_counting_helper(poll):
    left = LONG

    def is_late():
        nonlocal left
        left -= 1
        return not left

    while not (poll() or is_late()):
        pass


class Budget:
    def __init__(self):
        self.left = LONG

    def __bool__(self):
        self.left -= 1
        return self.left > 0


def with_an_object(poll):
    budget = Budget()
    while not poll() and budget:
        pass


def with_a_clock(poll):
    until = time.process_time() + 0.1
    while not poll() and time.process_time() < until:
        pass


def with_chance(poll):
    rng = np.random.default_rng(1)
    while not poll() and rng.random() > 0.001:
        pass


BOUNDED = [
    *(with_a_limit, with_an_iterator, over_equal_items, entered_afresh, called_afresh),
    *(with_a_counting_helper, with_an_object, with_a_clock, with_chance),
]


@pytest.mark.parametrize("loop", BOUNDED)
def test_a_loop_that_ends_is_left_alone(capture, loop):
    @kprof.kernel
    def patient(flag, tl):
        loop(lambda: tl.load(flag, 1).data[0])

    with capture() as run:
        patient[1](Tensor([0]))
        kprof.synchronize()
        never = Signal()
        loop(lambda: never.value)
    assert not run.trace.findings


def test_the_host_polling_for_what_cannot_come_is_a_deadlock(capture, this_line):
    with pytest.raises(kprof.Deadlock) as raised, capture() as run:
        go, done, polls = Signal("go"), Signal("done"), 0
        Queue("copy", "worker").wait(go, 1).signal(done, 1).submit()
        line = this_line() + 1
        while done.value < 1:
            polls += 1
            time.sleep(0)
    host, worker = links(raised.value)
    assert host.startswith(f"the host spins at test_deadlocks.py:{line} on signal 'done', which holds 0")
    assert "for signal 'go' to reach 1" in worker and [each.kind for each in run.trace.findings] == ["deadlock"]


def test_polling_goes_on_while_another_thread_may_set_the_signal(capture):
    with capture() as run:
        done = Signal("done")
        setter = threading.Timer(0.2, done.set, (1,))
        setter.start()
        while done.value < 1:
            pass
        setter.join()
    assert not run.trace.findings
