"""Compiled schedules on a driver: their waits, their slots and their fences."""

import copy
import dataclasses
import os
import random
import threading

import numpy as np
import pytest

from kprof.engine.core.dtypes import I64
from kprof.engine.core.site import Site
from kprof.engine.hcq.buffers import BufferSpec
from kprof.engine.hcq.commands import After, Copy, Launch, Slot, Work
from kprof.engine.hcq.driver import Driver
from kprof.engine.hcq.link import link, own_link
from kprof.engine.hcq.queue import QueueSpec
from kprof.engine.hcq.schedule import Schedule, Step, compile_schedule
from kprof.engine.hcq.slots import Ring
from kprof.engine.sim.device import load_device
from kprof.engine.sim.machine import Job
from kprof.trace.writer import Recorder

SITE, WORDS = Site(None), 8


@dataclasses.dataclass(frozen=True)
class Mix:
    """Writes a hash of its inputs. It reads as it starts and writes as it ends, so any wrong order shows."""

    salt: int
    cycles: int
    name = "mix"

    def apply(self, inputs):
        return (sum(value * (3 + 2 * at) for at, value in enumerate(inputs)) + self.salt) % 1_000_003

    def prepare(self, operands, values):
        out, *inputs = (operand.data.view(np.int64) for operand in operands)

        def begin():
            result = self.apply(inputs)
            return lambda: np.copyto(out, result)

        return Work(job=Job("mix", 1, lambda port: port.cycles(self.cycles)), begin=begin, ended=lambda *_: None)


def step(queue, out, inputs, kernel=None):
    slots = (Slot(out, 0, 8 * WORDS, False, True), *(Slot(at, 0, 8 * WORDS, True, False) for at in inputs))
    return Step(queue, Launch(site=SITE, slots=slots, kernel=kernel) if kernel else Copy(site=SITE, slots=slots))


def specs(pinned, temporary):
    return tuple(BufferSpec(f"b{at}", I64, (WORDS,), 8 * WORDS, None, at < pinned) for at in range(pinned + temporary))


class Bench:
    def __init__(self, queues="abc"):
        self.driver = Driver(load_device("npu", {"host.submit": "0 ns"}), Recorder(), "whole")
        self.timelines = {name: self.driver.queue(QueueSpec(name, "compute", False)).timeline for name in queues}

    def buffers(self, *values):
        made = [self.driver.allocator.pinned(specs(1, 0)[0], self.driver.now_ps) for _ in values]
        for buffer, value in zip(made, values, strict=True):
            buffer.mapping.data.view(np.int64)[:] = value
        return dict(enumerate(made))

    def link(self, compiled, buffers, kept=None):
        return link(compiled, buffers, self.timelines, self.driver, kept)

    def run(self, compiled, buffers, kept=None):
        linked = self.link(compiled, buffers, kept)
        self.driver.run(linked, SITE)
        return linked

    def values(self, buffers):
        self.driver.wait_idle("test", SITE)
        return [int(buffer.mapping.data.view(np.int64)[0]) for buffer in buffers.values()]


def random_schedule(seed):
    """The schedule, and what its four pinned buffers hold once its steps have run one at a time."""
    rng = random.Random(seed)
    values, steps = {at: at + 1 for at in range(4)}, []
    for salt in range(30):
        out, kernel = rng.randrange(min(12, 5 + salt // 3)), Mix(salt, rng.choice([10, 300, 5000]))
        inputs = rng.sample(sorted(values)[-6:] + list(range(4)), rng.randint(1, 3))
        if rng.random() < 0.2 and inputs[0] != out:
            steps.append(step(rng.choice("abc"), out, inputs[:1]))
            values[out] = values[inputs[0]]
        else:
            steps.append(step(rng.choice("abc"), out, inputs, kernel))
            values[out] = kernel.apply([values[at] for at in inputs])
    return Schedule(specs(4, 8), tuple(steps)), [values[at] for at in range(4)]


def result(compiled):
    bench = Bench()
    buffers = bench.buffers(1, 2, 3, 4)
    bench.run(compiled, buffers)
    return bench.values(buffers)


@pytest.mark.parametrize("seed", range(int(os.environ.get("KPROF_SEEDS", 40))))
def test_random_schedules_over_several_queues_give_the_sequential_result(seed):
    schedule, expected = random_schedule(seed)
    assert result(compile_schedule(schedule)) == expected


def test_with_one_derived_wait_removed_some_do_not():
    wrong = 0
    for seed in range(40):
        schedule, expected = random_schedule(seed)
        compiled = compile_schedule(schedule)
        waits = [
            (q, at) for q, stream in compiled.streams.items() for at, c in enumerate(stream) if isinstance(c, After)
        ]
        queue, at = random.Random(seed).choice(waits)
        stream = compiled.streams[queue]
        fewer = {**compiled.streams, queue: stream[:at] + stream[at + 1 :]}
        wrong += result(dataclasses.replace(compiled, streams=fewer)) != expected
    assert wrong >= 5


#: b1 = 3 × (3 × b0 + 1) + 2, slowly, through a temporary and over two queues.
RELAY = Schedule(specs(2, 1), (step("a", 2, [0], Mix(1, 5000)), step("b", 1, [2], Mix(2, 5000))))


def test_compiling_and_linking_again_return_the_same_object_and_change_nothing():
    bench, before = Bench(), copy.deepcopy(RELAY)
    compiled = compile_schedule(RELAY)
    compiled_before = copy.deepcopy(compiled)
    assert bench.driver.machine.memory.used_bytes == 0
    buffers = bench.buffers(10, 0)
    linked = bench.link(compiled, buffers)
    assert compile_schedule(compiled) is compiled
    assert compile_schedule(linked) is bench.link(linked, buffers) is linked
    assert (before, compiled_before) == (RELAY, compiled)
    bench.driver.run(linked, SITE)
    assert bench.values(buffers) == [10, 95]
    assert bench.driver.machine.memory.used_bytes == 2 * 256  # the arena is gone
    with pytest.raises(ValueError, match="link it again"):
        bench.driver.run(linked, SITE)


def test_one_shot_links_go_round_the_ring_and_take_no_slot_in_flight():
    bench, compiled = Bench(), compile_schedule(RELAY)
    bench.driver.ring = Ring(bench.driver.signal, size=14)
    sets = [bench.buffers(at, 0) for at in range(9)]
    first = [bench.run(compiled, buffers).link.slots for buffers in sets[:5]]
    assert [slots.ring_offset for slots in first] == [0, 4, 8, None, None]
    assert len({slots.signals["a"] for slots in first}) == 5
    bench.driver.wait(bench.timelines["b"], 2, "two are done", SITE)
    later = [bench.run(compiled, buffers).link.slots for buffers in sets[5:]]
    assert [slots.ring_offset for slots in later] == [0, 4, None, None]
    assert [slots.signals for slots in later[:2]] == [slots.signals for slots in first[:2]]
    assert [bench.values(buffers) for buffers in sets] == [[at, 9 * at + 5] for at in range(9)]


@pytest.mark.parametrize("seed", range(5))
def test_the_ring_never_lends_a_word_twice(seed):
    rng, ring, lent, borrowed = random.Random(seed), Ring(str, size=50), [], 0
    for _ in range(500):
        if lent and rng.random() < 0.52:
            ring.take_back(lent.pop(rng.randrange(min(3, len(lent)))))
        else:
            lent.append(ring.borrow(rng.randint(0, 12), ()))
            borrowed += lent[-1].ring_offset is not None
        words = [s.ring_offset + at for s in lent if s.ring_offset is not None for at in range(len(s.words))]
        assert len(words) == len(set(words)) and max(words, default=0) < 50
    assert borrowed > 50


@pytest.mark.parametrize("fenced", [True, False])
def test_a_kept_link_owns_its_slots_so_patching_them_before_its_fence_corrupts_the_last_run(fenced):
    bench = Bench()
    compiled = compile_schedule(dataclasses.replace(RELAY, buffers=specs(3, 0)))
    kept, sets = (
        own_link(compiled, bench.timelines, bench.driver, "relay"),
        [bench.buffers(at, 0, 0) for at in (1, 2, 3)],
    )
    for buffers in sets:
        if fenced:
            bench.driver.pass_fence(kept, SITE)
        bench.run(compiled, buffers, kept)
    assert ([bench.values(buffers)[1] for buffers in sets] == [14, 23, 32]) == fenced
    assert kept.slots.ring_offset is None and kept.slots.signals["a"].name == "relay.a"
    assert bench.link(compiled, sets[0]).link.slots.ring_offset == 0  # the ring is untouched


def test_the_fence_announces_records_re_arms_and_waits_from_another_thread_too():
    bench, compiled = Bench(), compile_schedule(RELAY)
    bench.driver.threaded = True
    kept, buffers = own_link(compiled, bench.timelines, bench.driver, "relay"), bench.buffers(1, 0)
    a, b, own = bench.timelines["a"], bench.timelines["b"], kept.slots.signals["a"]
    bench.run(compiled, buffers)  # another schedule's announcement comes first
    bench.run(compiled, buffers, kept)
    assert kept.fence.marks == [(a, 2), (b, 2)] and kept.fence.try_pass(arm=True) == (a, 2)
    assert kept.fence.marks == [(a, 2), (b, 2)]  # a fence that does not pass changes nothing

    seen = []

    def again():
        bench.driver.pass_fence(kept, SITE)
        seen.append((b.value, own.value))
        bench.run(compiled, buffers, kept)
        seen.append((b.value, own.value))

    thread = threading.Thread(target=again)
    thread.start()
    thread.join()
    assert seen == [(2, 1), (2, 0)] and kept.fence.marks == [(a, 3), (b, 3)]
    assert bench.values(buffers) == [1, 14] and (a.value, b.value) == (3, 3)
