"""The debugger on traces of 10 million stored events, beside traces of a hundredth of that.

An event is a row of a table or of a chunk. `many` is a real loop of small kernels with its rows repeated along
time, and `huge` a real run of three launches of a tile kernel. Each view of each trace has a process of its own.
Times are the CPU time of the thread that draws, for a screen of 160×48; a key's is the median of 24 presses,
less what the test driver takes for a key that does nothing.

    python benchmarks/debugger.py [--views Step Timeline ...] [--shapes many huge] [--keep FOLDER]
"""

import argparse
import asyncio
import contextlib
import multiprocessing
import random
import resource
import sqlite3
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

EVENTS, RATIO, PRESSES = 10_000_000, 100, 24
TILE, STEPS = 256, 8

# The tables that grow as a loop goes on, each with the columns that hold its ids.
REPEATED = {
    "regions": ("parent_id", "region_id"),
    "signal_changes": ("released_by",),
    "commands": ("command_id",),
    "schedules": ("schedule_id",),
    "messages": (),
    "host_spans": (),
    "launches": ("launch_id",),
    "copies": (),
    "arenas": ("arena_id",),
    "buffers": ("buffer_id",),
    "accesses": (),
    "samples": (),
}
INSTANTS = ("start_ps", "end_ps", "time_ps", "submit_ps")


def count_events(path: Path) -> int:
    with contextlib.closing(sqlite3.connect(path)) as db:
        tables = [f"(SELECT count(*) FROM {table})" for table in REPEATED]
        return int(db.execute(f"SELECT {' + '.join(tables)} + total(`rows`) FROM chunks").fetchone()[0])


def build_many(path: Path, events: int) -> None:
    import numpy as np

    import kprof

    with kprof.capture(path) as run:
        w = kprof.Tensor(np.ones((64, 64), np.float32), name="w")
        layer = kprof.jit(lambda a: (a @ w).relu().softmax(axis=-1))
        for _ in range(10):
            with kprof.region("step"):
                x = kprof.Tensor(np.ones((8, 64), np.float32))
                layer((x @ w).softmax(axis=-1).realize()).numpy()
    with run.trace as trace:
        once = count_events(path) - trace.scalar("SELECT sum(`rows`) FROM chunks")
    repeat(path, int(1.01 * events / once) + 1)


def repeat(path: Path, times: int) -> None:
    """Make a trace's run happen again and again. Launches share their chunks, as real repeats do."""
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute("PRAGMA cache_size = -500000")
        (period_ps,) = db.execute("SELECT value + 1 FROM meta WHERE key = 'time_ps'").fetchone()
        (memories,) = db.execute(
            "SELECT coalesce(group_concat(id), '') FROM arenas WHERE kind IN ('memory', 'host')"
        ).fetchone()
        counts = {table: db.execute(f"SELECT coalesce(max(id), 0) FROM {table}").fetchone()[0] for table in REPEATED}
        shifts = {name: counts[table] for table, names in REPEATED.items() for name in names}
        shifts |= dict.fromkeys(INSTANTS, period_ps) | {
            "arena_id": f"{counts['arenas']} * (arena_id NOT IN ({memories}))"
        }
        db.execute("UPDATE buffers SET end_ps = ? WHERE end_ps IS NULL", (period_ps,))
        db.execute(f"UPDATE arenas SET end_ps = ? WHERE end_ps IS NULL AND id NOT IN ({memories})", (period_ps,))
        for table, count in counts.items():
            names = [row[1] for row in db.execute(f"PRAGMA table_info({table})")]
            own = shifts | {"id": count}
            columns = ", ".join(f"`{name}` + n * {own[name]}" if name in own else f"`{name}`" for name in names)
            db.execute(
                f"WITH RECURSIVE rounds(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM rounds WHERE n < {times - 1}) "
                f"INSERT INTO {table} SELECT {columns} FROM rounds CROSS JOIN {table} WHERE id <= {count}"
                + (f" AND id NOT IN ({memories})" if table == "arenas" else "")
            )
        db.execute("UPDATE meta SET value = ? WHERE key = 'time_ps'", (period_ps * times,))


def build_huge(path: Path, events: int) -> None:
    import kprof

    @kprof.kernel
    def add(x: Any, y: Any, out: Any, tl: Any) -> None:
        for step in range(STEPS):
            at = (tl.program_id(0) % 1024 * STEPS + step) * TILE * 4
            tl.store(out + at, tl.load(x + at, (TILE,), "f32") + tl.load(y + at, (TILE,), "f32"))

    def record(programs: int) -> None:
        with kprof.capture(path, overrides={"pes": 16}, values=False) as run:
            tensors = [kprof.Tensor.empty((1024 * STEPS * TILE,), name=name) for name in ("x", "y", "out")]
            for _ in range(3):
                add[programs](*tensors)
        run.trace.close()

    record(128)
    record(int(128 * 1.01 * events / count_events(path)) + 1)


def measure(path: Path, view: str) -> dict[str, float]:
    """Milliseconds, and megabytes. The first screen counts from the start of the process."""
    from kprof.trace.reader import Trace
    from kprof.tui.app import KprofApp
    from kprof.tui.cursor import at_time
    from kprof.tui.selection import Go
    from kprof.tui.views import TITLES

    async def drive(trace: Trace) -> dict[str, float]:
        app, rng = KprofApp(trace), random.Random(0)
        async with app.run_test(size=(160, 48)) as pilot:

            async def cost(act: Callable[[], Awaitable[object]]) -> float:
                began = time.thread_time()
                await act()
                await pilot.pause()
                return 1000 * (time.thread_time() - began)

            async def press(*keys: str) -> list[float]:
                return [await cost(lambda key=key: pilot.press(key)) for key in keys]  # type: ignore[misc]

            async def jump() -> None:
                app.debugger.post_message(Go(at_time(trace, rng.randrange(trace.time_ps))))
                await pilot.press("f12")

            await pilot.pause()
            found = {"first screen": 1000 * time.thread_time()}
            if app.debugger.frame is None:
                raise SystemExit(f"the debugger cannot read {path}; if it was kept from another version, remove it")
            (found["open the view"],) = await press(str(TITLES.index(view) + 1))
            await app.workers.wait_for_complete()
            idle = statistics.median(await press(*["f12"] * PRESSES))
            costs = {"n": await press(*"nnpp" * (PRESSES // 4))}
            costs["jump"] = [await cost(jump) for _ in range(PRESSES)]
            costs["s"] = await press(*"s" * PRESSES)
            if view == "Timeline":
                costs["zoom"] = await press(*"+" * PRESSES)
            await app.workers.wait_for_complete()
        found |= {name: statistics.median(each) - idle for name, each in costs.items()}
        found["slowest key"] = max(max(each) for each in costs.values()) - idle
        found["in the background"] = max(0, 1000 * (time.process_time() - time.thread_time()))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return found | {"peak MB": peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)}

    with Trace(path) as trace:
        return asyncio.run(drive(trace))


def apart(function: Callable[..., Any], *args: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main() -> None:
    builders = {"many": build_many, "huge": build_huge}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--views", nargs="+", default=["Step", "Timeline"], type=str.capitalize)
    parser.add_argument("--shapes", nargs="+", default=list(builders), choices=list(builders))
    parser.add_argument("--keep", type=Path, help="a folder to keep the traces in, and to reuse them from")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for shape in options.shapes:
            paths = {
                events: Path(options.keep or scratch, f"{shape}-{events}.kprof") for events in (EVENTS // RATIO, EVENTS)
            }
            for events, path in paths.items():
                if not path.exists():
                    apart(builders[shape], path.with_suffix(".part"), events)
                    path.with_suffix(".part").rename(path)
            for view in options.views:
                small, large = (apart(measure, path, view) for path in paths.values())
                sizes = "".join(f"{count_events(path):>12,}" for path in paths.values())
                print(f"{f'{shape}, {view}':<20}{sizes}   ratio")
                for name, figure in small.items():
                    ratio = f"{large[name] / figure:8.2f}" if name != "in the background" else ""
                    print(f"  {name:<18}{figure:12.0f}{large[name]:12.0f}{ratio}", flush=True)


if __name__ == "__main__":
    main()
