"""Runs that die at seeded moments. What the script had said is the measure of what its trace must hold."""

import contextlib
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest

import kprof
from kprof.session.live import LiveScript
from kprof.session.request import Request
from kprof.trace.errors import TraceError

pytestmark = pytest.mark.slow

STEPS = """
import itertools, os, sys
def steps():
    x = Tensor(np.ones((64, 64), "f4"))
    for step in itertools.count(1):
        x = (x + 1).realize()
        if step % 5 == 0:
            print(os.getpid(), step, flush=True)
        if os.path.exists("fail"):
            raise RuntimeError("as asked")
if "capture" in sys.argv:
    with kprof.capture("model.kprof"):
        steps()
steps()
"""
RUN = [sys.executable, "-P", "-m", "kprof", "run", "model.py"]
CAPTURE = [sys.executable, "model.py", "capture"]
PATIENCE_SECONDS = 120


@pytest.fixture
def start(script, tmp_path):
    with contextlib.ExitStack() as stack:

        def run(body, command=RUN, **options):
            script(body)
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            process = subprocess.Popen(command, cwd=tmp_path, text=True, start_new_session=True, **pipes, **options)
            stack.enter_context(process)
            stack.callback(kill_group, process)
            return process

        yield run


def kill_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def answer(process):
    with contextlib.suppress(BrokenPipeError):  # it may not have needed one
        os.write(process.stdin.fileno(), b"\n")


def alone(folder):
    (folder / "elsewhere").mkdir(exist_ok=True)
    trace = kprof.open(shutil.copy(folder / "model.kprof", folder / "elsewhere"))
    assert trace.select("PRAGMA integrity_check") == [("ok",)]
    return trace


def shown(folder, condition):
    """Wait until the live trace meets a condition."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    with kprof.open(folder / "model.kprof") as trace:
        while not condition(trace):
            assert time.monotonic() < deadline
            time.sleep(0.05)
            trace.refresh()


def ended(trace):
    return trace.scalar("SELECT count(*) FROM launches WHERE end_ps NOT NULL")


DEATHS = {
    "exception": (RUN, None, None, "failed"),
    "Ctrl+C": (RUN, "group", signal.SIGINT, "interrupted"),
    "SIGTERM": (RUN, "parent", signal.SIGTERM, "interrupted"),
    "SIGKILL of the script": (RUN, "child", signal.SIGKILL, "running"),
    "SIGKILL of kprof": (RUN, "parent", signal.SIGKILL, "interrupted"),
    "SIGKILL of both": (RUN, "group", signal.SIGKILL, "running"),
    "SIGKILL of a capture": (CAPTURE, "child", signal.SIGKILL, "running"),
}


@pytest.mark.parametrize("seed", range(int(os.environ.get("KPROF_SEEDS", 1))))
@pytest.mark.parametrize("death", DEATHS)
def test_the_file_alone_holds_what_was_done_a_while_before(death, seed, start, tmp_path):
    (command, whom, sent, status), rng = DEATHS[death], random.Random(f"{death}{seed}")
    process, early = start(STEPS, command), rng.randrange(10, 300)
    steps = (tuple(map(int, line.split())) for line in process.stdout)
    child, _ = next(each for each in steps if each[1] >= early)
    # The last few may be a copy's, which are taken back.
    shown(tmp_path, lambda trace: ended(trace) >= early + int(trace.description["host"]["in_flight"]))
    # A reader can see a commit just before its undo pages are cut off. It lasts for sure once another has followed.
    with kprof.open(tmp_path / "model.kprof") as trace:
        seen = ended(trace)
    shown(tmp_path, lambda trace: ended(trace) > seen)
    late = early + rng.randrange(400)
    _, said = next(each for each in steps if each[1] >= late)
    if whom:
        os.kill({"child": child, "parent": process.pid, "group": -process.pid}[whom], sent)
    else:
        (tmp_path / "fail").touch()
    out = process.stdout.read()
    assert process.wait() != 0
    with alone(tmp_path) as trace:
        assert trace.status == status
        assert ended(trace) >= (early if status == "running" else said - int(trace.description["host"]["in_flight"]))
        assert [kernel.id for kernel in trace.kernels] == list(range(1, trace.kernel_count + 1))
        is_known = death == "SIGKILL of the script"
        assert ("SIGKILL" in trace.ending.signal, "killed by SIGKILL" in out) == (is_known, is_known)


QUIET = """
import ctypes, os, sys
@kprof.kernel
def count(x, tl):
    print("in the kernel")
    tl.store(x, tl.load(x, shape=(4,), dtype="f32") + 1)
def called():
    with open("calls", "a") as file:
        file.write("once")
x = Tensor(np.ones((64, 64), "f4"))
for _ in range(2):
    x = (x @ x).realize()
y = Tensor(np.zeros(4, "f4"))
count[1](y)
kprof.Queue("compute").call(called).submit()
print("quiet", flush=True)
{}
print((x + 1).numpy()[0, 0], y.numpy()[0])
"""
WAYS = {
    "input": "input()",
    "a loop": "while not os.path.exists('go'): pass",
    "C": "assert ctypes.CDLL(None).read(0, ctypes.create_string_buffer(1), 1) == 1",
}


def test_work_that_was_not_waited_for_is_shown_and_the_run_is_unchanged(start, tmp_path, events):
    def finished(process):
        (tmp_path / "go").touch()
        answer(process)
        out = process.stdout.read()
        assert (process.stderr.read(), process.wait()) == ("", 0), out
        assert (out.count("in the kernel"), "262145.0 1.0" in out) == (1, True)
        assert (tmp_path / "calls").read_text() == "once"
        (tmp_path / "calls").unlink(), (tmp_path / "go").unlink()
        with alone(tmp_path) as trace:
            assert not trace.ending.foreseen
            return events(trace), trace.time_ps, trace.select("SELECT * FROM samples")

    expected = finished(start(QUIET.format("pass")))
    for way in WAYS.values():
        process = start(QUIET.format(way))
        assert process.stdout.readline() == "quiet\n"
        shown(tmp_path, lambda trace: ended(trace) == 3 and trace.ending.foreseen)
        assert finished(process) == expected


def test_a_kernel_in_flight_is_taken_further_and_outlives_a_kill(start, tmp_path):
    process = start("""
        @kprof.kernel
        def slow(tl):
            for _ in range(50):
                tl.cycles(100_000)
        other = Tensor(np.ones(4, "f4")).realize()
        kprof.synchronize()
        slow[40]()
        other.numpy()
        print(flush=True), input()
    """)
    process.stdout.readline()
    shown(tmp_path, lambda trace: ended(trace) == 1)
    kill_group(process), process.stdout.read()
    with alone(tmp_path) as trace:
        assert sorted(trace.detail(trace.kernel(1), "programs")["program"]) == list(range(40))


IN_FLIGHT = """
import concurrent.futures, ctypes, threading, time
@kprof.kernel
def slow(tl):
    for _ in range(50):
        tl.cycles(100_000)
other = Tensor(np.ones(4, "f4")).realize()
kprof.synchronize()
slow[40]()
other.numpy()
def for_a_while(work):
    end = time.monotonic() + 1.2
    while time.monotonic() < end:
        work()
"""
DELICATE = {
    "a sleep in C": "assert ctypes.CDLL(None).usleep(1_200_000) == 0",
    "under a lock that a fork takes": """
class Pool(concurrent.futures.ThreadPoolExecutor):
    def _adjust_thread_count(self):
        for_a_while(int)
Pool().submit(int)
""",
    "BLAS in another thread": """
a = np.ones((700, 700))
thread = threading.Thread(target=for_a_while, args=[lambda: a @ a])
thread.start(), thread.join()
""",
}


@pytest.mark.parametrize("what", DELICATE)
def test_a_script_that_a_fork_or_a_signal_would_harm_is_left_alone(what, cli, script):
    result = cli("run", script(IN_FLIGHT + DELICATE[what]), env={"OPENBLAS_NUM_THREADS": "2"})
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("call", ["time.sleep(600)", "threading.Event().wait()"])
def test_a_script_asleep_in_python_is_woken_for_its_kernel_in_flight(call, start, tmp_path):
    start(f"{IN_FLIGHT}print(flush=True); {call}").stdout.readline()
    shown(tmp_path, lambda trace: ended(trace) == 1)


def test_the_copy_can_be_turned_off(cli, script):
    path = script("""
        import os, time
        forks = []
        os.register_at_fork(before=lambda: forks.append(1))
        y = (Tensor(np.ones(8)) + 1).realize()
        for _ in range(int(os.environ["TENTHS"])):
            time.sleep(0 if forks else 0.1)
        print("forked:", bool(forks))
    """)
    assert "forked: True" in cli("run", path, env={"TENTHS": "600"}).stdout
    assert "forked: False" in cli("run", path, env={"TENTHS": "20", "KPROF_NO_FORK": "1"}).stdout


def test_the_copy_leaves_no_mark_outside_itself(start, tmp_path):
    process = start("""
        @kprof.kernel
        def logs(tl):
            with open("log", "a") as file:
                file.write("once")
        x = (Tensor(np.ones(4, "f4")) + 1).realize()
        logs[1]()
        print(flush=True), input()
        kprof.synchronize()
        kept = np.memmap("mapped", "f4", "w+", shape=4)
        mapped = Tensor.mapped(kept)
        x = (x + 1).realize()
        mapped += 1
        print(flush=True), input()
        kprof.synchronize()
        print(kept[0])
    """)
    for kernels in (1, 3):
        process.stdout.readline()
        shown(tmp_path, lambda trace, kernels=kernels: ended(trace) >= kernels)
        answer(process)
    assert process.stdout.read().startswith("1.0\n")
    assert (tmp_path / "log").read_text() == "once"


def test_a_long_kernel_has_its_commands_so_far(start, tmp_path):
    process = start("""
        @kprof.kernel
        def stuck(tl):
            tl.cycles(777)
            print(flush=True), input()
        stuck[1]()
        kprof.synchronize()
    """)
    process.stdout.readline()
    shown(tmp_path, lambda trace: trace.kernel_count and len(trace.detail(trace.kernel(1))))
    kill_group(process), process.stdout.read()
    with alone(tmp_path) as trace:
        assert trace.ending.running == ["kernel 1 (stuck), launched at model.py:6"]
        assert 4 in [trace.location(id).line for id in trace.detail(trace.kernel(1))["source_id"].tolist()]


def test_a_crash_names_its_host_call_however_many_came_before(cli, script):
    body = """
        import ctypes
        def crash():
            ctypes.string_at(8)
        queue = kprof.Queue("compute")
        for _ in range(500):
            queue.call(int)
        queue.call(crash).submit()
    """
    result = cli("run", script(body), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)))
    assert result.returncode == 1
    for text in (result.stdout, cli("report", "model.kprof").stdout):
        assert "killed by SIGSEGV" in text
        assert "running  host call crash, queued at model.py:8" in text


def test_a_call_that_keeps_the_interpreters_lock_costs_nothing_that_was_waited_for(start, tmp_path):
    process = start("""
        import ctypes
        hang = ctypes.PyDLL(None).system
        (Tensor(np.ones(4, "f4")) + 1).numpy()
        hang(b"echo; sleep 600")
    """)
    process.stdout.readline()
    kill_group(process), process.stdout.read()
    with alone(tmp_path) as trace:
        assert ended(trace) == 1


FILLS = """
import os, resource, sys
def fill(writer):
    room = os.path.getsize("model.kprof") + int(sys.argv[-1])
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    x = Tensor(np.ones((64, 64), "f4"))
    while not writer.failure:
        x = (x + 1).realize()
    print("goes on", (x * 0 + 2).numpy()[0, 0], len(writer._dirty) <= 1)  # one may have been under way
from kprof.engine.runtime.context import current
(Tensor(np.ones(4, "f4")) + 1).numpy()
fill(current().recorder)
"""


@pytest.mark.parametrize("room_bytes", [1, 1_000_000])
def test_a_full_disk_is_said_once_and_leaves_a_valid_trace(room_bytes, cli, script, tmp_path):
    result = cli("run", script(FILLS), "--", room_bytes)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert result.stderr.startswith("Error: cannot write")
    assert "goes on 2.0 True" in result.stdout
    assert "incomplete: the rest could not be written" in result.stdout
    with alone(tmp_path) as trace:
        assert not trace.complete
        assert ended(trace) >= 1


def test_a_second_run_with_the_same_output_is_refused(start, cli, tmp_path):
    first = start("(Tensor(np.ones(4, 'f4')) + 1).numpy(); print(flush=True); input()")
    first.stdout.readline()
    second = cli("run", "model.py")
    assert (second.returncode, second.stdout, "another run is writing" in second.stderr) == (2, "", True)
    with pytest.raises(TraceError, match="another run"), kprof.capture(tmp_path / "model.kprof"):
        pass
    answer(first)
    assert ("1 kernel" in first.stdout.read(), first.wait()) == (True, 0)


def test_pytorchs_ops_before_a_breakpoint_are_in_the_trace(script, tmp_path):
    body = "import torch\nx = torch.ones(4, 8)\ny = (x @ x.T).softmax(-1)\nbreakpoint()"
    fields = {"args": [], "device": "npu", "overrides": {}, "values": "whole", "debugged": True}
    with LiveScript(Request(script=str(script(body)), output=str(tmp_path / "model.kprof"), **fields)) as run:
        assert run.next_pause().in_script
        shown(tmp_path, lambda trace: "softmax" in [kernel.name for kernel in trace.kernels])
        assert "0.25" in run.evaluate(None, 0, "y").text
        run.resume()
        assert run.wait() == 0
