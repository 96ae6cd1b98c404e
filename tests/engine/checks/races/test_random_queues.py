"""Random queue programs, against a check that knows no clocks: A precedes B if B cannot be reached without A."""

import itertools
import os
import random
from dataclasses import dataclass, field

import numpy as np
import pytest

import kprof
from kprof import Tensor, ir
from kprof.engine.core.site import Site, placed

LENGTH, BUFFERS = 8, 3


@dataclass(eq=False)
class Event:
    line: int
    thread: object  # a queue's number, "host" or "implicit"
    kind: str
    args: tuple = ()
    needs: list = field(default_factory=list)  # events that must all have happened
    reads: set = field(default_factory=set)  # of (buffer, element)
    writes: set = field(default_factory=set)
    claims: dict = field(default_factory=dict)  # by buffer, whether kprof orders it as a write


def generate(rng):
    """Each wait comes after a set that lets it pass, so there is no deadlock."""
    events, last, queues = [], {}, rng.randint(2, 4)
    counts, flags, names = {}, [], itertools.count()

    def add(thread, kind, *args, reads=(), writes=(), claims=None):
        event = Event(len(events) + 1, thread, kind, args, [], set(reads), set(writes), claims or {})
        event.needs = [last[each] for each in {thread, "host"} if each in last]
        for earlier in events:
            if "implicit" in (thread, earlier.thread) or kind == "synchronize":
                shared = event.claims.keys() & earlier.claims.keys()
                if kind == "synchronize" or any(event.claims[at] or earlier.claims[at] for at in shared):
                    event.needs.append(earlier)
        events.append(event)
        last[thread] = event
        if thread in ("host", "implicit"):
            flags[:] = [(name, False) for name, _ in flags]  # the device may run now, so no more setters

    def cells(buffer, start, count, step=1):
        return {(buffer, start + at * step) for at in range(count)}

    def awaited():
        choices = [(name, 1) for name, _ in flags] + [(name, rng.randint(0, n)) for name, n in counts.items()]
        return rng.choice(choices[-6:] if rng.random() < 0.5 else choices)

    counts["host"] = 0
    for _ in range(rng.randint(10, 45)):
        queue, roll, count = rng.randrange(queues), rng.random(), rng.randint(1, 4)
        (dst, src), (to, at) = rng.sample(range(BUFFERS), 2), (rng.randint(0, LENGTH - count) for _ in range(2))
        if roll < 0.3:
            kind = rng.choice(["copy", "tile", "built"])
            step = 1 if kind == "copy" else rng.randint(1, 2)
            to, at = (min(start, LENGTH - 1 - (count - 1) * step) for start in (to, at))
            touched = {"reads": cells(src, at, count, step), "writes": cells(dst, to, count, step)}
            add(queue, kind, dst, src, to, at, count, step, **touched, claims={dst: True, src: kind == "tile"})
        elif roll < 0.42:
            counts[queue] = counts.get(queue, 0) + rng.randint(1, 2)
            add(queue, "signal", queue, counts[queue])
        elif roll < 0.6:
            still_open = [name for name, is_open in flags if is_open]
            if not still_open or rng.random() < 0.4:
                flags.append((f"flag{next(names)}", True))
                still_open = [flags[-1][0]]
            add(queue, "signal", rng.choice(still_open), 1)
        elif roll < 0.87:
            add(queue, "wait", *awaited())
        elif roll < 0.89:
            add(queue, "barrier")
        elif roll < 0.92:
            add("host", "wait", *awaited())
        elif roll < 0.94:
            counts["host"] += 1
            add("host", "signal", "host", counts["host"])
        elif roll < 0.97:
            add("host", "read", src, at, count, reads=cells(src, at, count), claims={src: False})
        elif roll < 0.99:
            add("implicit", "bump", dst, to, count, writes=cells(dst, to, count), claims={dst: True})
        else:
            add("host", "synchronize")
    return events


def reachable(events, without):
    done, highest = set(), {}
    while True:
        before = len(done)
        for event in events:
            held_up = event.kind == "wait" and highest.get(event.args[0], 0) < event.args[1]
            if event is not without and not held_up and done.issuperset(event.needs):
                done.add(event)
                if event.kind == "signal":
                    highest[event.args[0]] = max(event.args[1], highest.get(event.args[0], 0))
        if len(done) == before:
            return done


def racing_pairs(events):
    free = {event: reachable(events, event) for event in events if event.reads or event.writes}
    return {
        frozenset((a.line, b.line))
        for a, b in itertools.combinations(free, 2)
        if (a.writes & (b.reads | b.writes) or a.reads & b.writes) and b in free[a] and a in free[b]
    }


@kprof.kernel
def strided(dst, src, to, at, step, tl):
    lane = tl.program_id(0) * step
    tl.store(dst + (to + lane) * 4, tl.load(src + (at + lane) * 4, (1,)))


def built(to, at, count, step):
    b = ir.Builder("strided")
    dst, src, lane = b.buffer("dst", "f32", LENGTH), b.buffer("src", "f32", LENGTH), b.axis("lane", count)
    dst[to + lane * step] = src[at + lane * step]
    return b.finish()


def play(events):
    tensors = [Tensor(np.arange(LENGTH, dtype=np.float32) + 10 * at, name=f"t{at}").realize() for at in range(BUFFERS)]
    signals = {e.args[0]: kprof.Signal() for e in events if e.kind in ("wait", "signal")}
    queues = [kprof.Queue("compute") for _ in range(4)]
    kprof.synchronize()
    for event in events:
        queue = queues[event.thread] if isinstance(event.thread, int) else None
        with placed(Site(("events.py", 1000 + event.line))):
            match event.kind, *event.args:
                case "copy", dst, src, to, at, count, _:
                    queue.copy(tensors[dst][to : to + count], tensors[src][at : at + count])
                case "tile", dst, src, to, at, count, step:
                    queue.launch(strided, count, tensors[dst], tensors[src], to, at, step)
                case "built", dst, src, *numbers:
                    queue.launch(built(*numbers), None, tensors[dst], tensors[src])
                case "signal", name, value:
                    queue.signal(signals[name], value) if queue else signals[name].set(value)
                case "wait", name, value:
                    queue.wait(signals[name], value) if queue else signals[name].wait(value)
                case ("barrier",):
                    queue.barrier()
                case "read", src, at, count:
                    tensors[src][at : at + count].numpy()
                case "bump", dst, to, count:
                    tensors[dst][to : to + count] = float(event.line)
                    tensors[dst].realize()
                case _:
                    kprof.synchronize()
            if queue:
                queue.submit()
    kprof.synchronize()


@pytest.mark.parametrize("seed", range(int(os.environ.get("KPROF_SEEDS", 15))))
def test_the_racing_pairs_are_those_of_a_brute_force_search(races, seed):
    events = generate(random.Random(seed))
    found = {frozenset(line - 1000 for line in lines if line > 1000) for _, lines in races(play, events)}
    assert found == racing_pairs(events)
