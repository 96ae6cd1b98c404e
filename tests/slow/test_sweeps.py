"""Whole sweeps: failures, kills and resuming, in local processes and on a real Dask cluster on loopback."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import onnx
import psutil
import pytest
from onnx import helper, numpy_helper

from kprof.engine.sim.device import device_text

pytestmark = pytest.mark.slow

# The second point says who it is and waits, once, if the test asks for that.
HELD = """
import os, subprocess, sys, time
from pack.sizes import WIDTH
rows, mark = int(sys.argv[2]), os.environ.get("MARK")
assert "SENT" not in os.environ or not (__file__.startswith(os.environ["SENT"]) or os.path.exists("unrelated.py"))
if rows == 2 and mark and not os.path.exists(mark):
    sleeper = subprocess.Popen(["sleep", "200"])
    with open(mark + ".part", "w") as file:
        file.write(f"{os.getppid()} {os.getpid()} {sleeper.pid}")
    os.rename(mark + ".part", mark)
    time.sleep(200)
assert rows, "no rows"
(Tensor(np.ones((rows * int(open("scale.txt").read()), WIDTH), np.float32)) * 2).realize()
"""


@pytest.fixture
def project(script, tmp_path):
    script(HELD)
    (tmp_path / "pack").mkdir()
    for name, content in {"pack/sizes.py": "WIDTH = 64", "scale.txt": "8", "unrelated.py": ""}.items():
        (tmp_path / name).write_text(content)


@pytest.fixture
def start():
    """Starts a module in a process group that ends with the test."""
    started = []

    def run(*args, cwd, env=None):
        command, env = [sys.executable, "-P", "-m", *map(str, args)], os.environ | (env or {})
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True, "start_new_session": True}
        started.append(subprocess.Popen(command, cwd=cwd, env=env, **options))
        return started[-1]

    yield run
    for process in started:
        with process:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def held(mark):
    """The process that runs the held point, and then the point's own two."""
    until(mark.exists)
    return list(map(int, mark.read_text().split()))


def test_failures_are_rows_and_only_lasting_ones_are_kept(cli, script):
    script("""
        import os, sys
        {"raise": lambda: 1 / 0, "crash": lambda: os.kill(os.getpid(), 9), "fine": int}[sys.argv[1]]()
    """)
    command = ["sweep", "model.py", "--arg", "how=raise,crash,fine", "--format", "json", "--", "{how}"]
    first, again = cli(*command), cli(*command)
    points = json.loads(first.stdout)["points"]
    assert (first.returncode, [point["status"] for point in points]) == (1, ["error", "crash", "ok"])
    assert points[0]["cause"] == "ZeroDivisionError: division by zero (model.py:3)"
    assert (again.stdout, "reused 2 of 3" in again.stderr) == (first.stdout, True)
    script("while True: pass")
    assert "timeout: still running after 0.5 s" in cli("sweep", "model.py", "--set=pes=1", "--timeout=0.5").stdout


@pytest.mark.parametrize(("sent", "edited"), [(signal.SIGINT, "scale.txt"), (signal.SIGKILL, "pack/sizes.py")])
def test_a_stopped_sweep_leaves_nothing_and_resumes_until_an_edit(project, start, cli, tmp_path, sent, edited):
    command = ["sweep", "model.py", "--arg", "rows=1,2", "--jobs", "1"]
    sweep = start("kprof", *command, cwd=tmp_path, env={"MARK": str(tmp_path / "mark")})
    _, *children = held(tmp_path / "mark")
    sweep.send_signal(sent)
    until(lambda: all(map(has_ended, [sweep.pid, *children])))
    resumed = cli(*command)
    assert (resumed.returncode, "reused 1 of 2" in resumed.stderr) == (0, True)
    (tmp_path / edited).write_text((tmp_path / edited).read_text() + "0")
    after = cli(*command)
    assert (after.returncode, after.stderr, after.stdout != resumed.stdout) == (0, "", True)


def test_a_scheduler_that_is_not_there_is_named(cli, project):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        done = cli("sweep", "model.py", "--set=pes=1", f"--scheduler=127.0.0.1:{deaf.getsockname()[1]}")
    assert (done.returncode, "cannot reach a scheduler" in done.stderr) == (2, True)


def test_a_cluster_gives_the_local_result_though_a_worker_is_killed(project, start, cli, tmp_path, tmp_path_factory):
    home, mark = tmp_path_factory.mktemp("scheduler"), tmp_path_factory.mktemp("marks") / "mark"
    loopback = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    start("dask", "scheduler", *loopback, "--port=0", "--scheduler-file=at.json", cwd=home)
    until(lambda: (home / "at.json").exists() and (home / "at.json").read_text().rstrip().endswith("}"))
    address = json.loads((home / "at.json").read_text())["address"]

    def worker(**env):
        folder = tmp_path_factory.mktemp("worker")
        flags = [*loopback, "--no-nanny", "--nthreads=1", f"--local-directory={folder}"]
        return start("dask", "worker", address, *flags, cwd=folder, env=env)

    def on_cluster(*command):
        """However long the workers take to start."""
        for _ in range(10):
            if "has no workers" not in (done := cli(*command, "--scheduler", address)).stderr:
                break
        return done

    workers = {each.pid: each for each in [worker(MARK=str(mark), SENT=str(tmp_path)) for _ in range(2)]}
    weight = numpy_helper.from_array(np.ones((32, 32), np.float32), "w")
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", 32]) for name in "xy")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "g", [x], [y], [weight])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, tmp_path / "net.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    np.save(tmp_path / "x.npy", np.ones((4, 32), np.float32))
    command = ["sweep", tmp_path / "net.onnx", "--input", "x=x.npy", "--fresh"]
    remote = on_cluster(*command)
    assert (remote.returncode, remote.stdout) == (0, cli(*command).stdout), remote.stderr

    (tmp_path / "mine.toml").write_text(device_text("npu").replace("1 GHz", "2 GHz"))
    command = ["sweep", "model.py", "--device=mine.toml", "--arg=rows=1,2,0,3", "--include=scale.txt"]
    local = cli(*command, "-o", "local.csv")
    assert "4 points, 1 failed" in local.stdout
    sweep = start("kprof", *command, "-o", "remote.csv", "--scheduler", address, cwd=tmp_path)
    doomed, *children = held(mark)
    workers.pop(doomed).kill()
    assert sweep.communicate(timeout=240)[0] == local.stdout
    assert (tmp_path / "remote.csv").read_bytes() == (tmp_path / "local.csv").read_bytes()
    until(lambda: all(map(has_ended, children)))

    # The workers cannot see the project's folder, so what is not sent is not there.
    assert "--include PATH" in on_cluster("sweep", "model.py", "--arg=rows=1").stdout

    mark.unlink()
    sweep = start("kprof", *command, "--fresh", "--scheduler", address, cwd=tmp_path)
    _, *children = held(mark)
    sweep.kill()
    until(lambda: all(map(has_ended, children)))

    (home / "sitecustomize.py").write_text("import sys; sys.modules['kprof'] = None")
    worker(PYTHONPATH=str(home))
    workers.popitem()[1].kill()
    done = on_cluster("sweep", "model.py", "--arg=rows=1")
    assert done.returncode and ("cannot import kprof" in done.stderr or "lost: " in done.stdout)
