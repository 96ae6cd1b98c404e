"""`kprof report`, `kprof state` and `kprof export`, as a user types them."""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys

import pytest
from click.testing import CliRunner

from kprof.cli import main

SCRIPT = """\
import numpy as np, kprof
@kprof.kernel
def double(src, dst, tl):
    at = tl.program_id(0) * 4096 * 4
    tl.cycles(100_000)
    tl.store(dst + at, tl.load(src + at, (4096,)) * 2)
a, b = kprof.Tensor(np.ones(20 * 4096, np.float32), name="a"), kprof.Tensor.empty((20 * 4096,), name="b")
with kprof.region("twice"):
    double[20](a, b)
m = kprof.Tensor(np.ones((64, 64), np.float32))
(m @ m).numpy()
"""
COMMANDS = {"report": [], "state": ["--kernel", "1"], "export": ["-o", "out.json"], "query": ["SELECT * FROM kernels"]}


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inspect")
    (folder / "model.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "-m", "kprof", "run", "model.py"], cwd=folder, check=True, timeout=120)
    return folder / "model.kprof"


@pytest.fixture
def kprof(tmp_path, monkeypatch):
    """The command in this process, which is far quicker. What would be a traceback is raised."""
    monkeypatch.chdir(tmp_path)
    return lambda *args: CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)


def test_report_as_json(kprof, trace):
    report = json.loads(kprof("report", trace, "--format", "json").stdout)
    assert (report["complete"], report["device"], report["compiles"], report["findings"]) == (True, "npu", 1, [])
    assert [
        (k["index"], k["name"], k["region"], k["source"]["file"], k["source"]["line"]) for k in report["kernels"]
    ] == [
        (1, "double", "twice", "model.py", 9),
        (2, "matmul", "", "model.py", 11),
    ]
    assert report["kernels"][1]["flops"] == 2 * 64**3
    assert sorted(copy["bytes"] for copy in report["copies"]) == [64 * 64 * 4, 64 * 64 * 4, 20 * 4096 * 4]


@pytest.mark.parametrize(
    ("options", "start"),
    [([], "model.py on npu"), (["--format", "markdown"], "## model.py on npu"), (["--format", "csv"], "index,name,")],
)
def test_report_in_the_other_formats(kprof, trace, options, start):
    done = kprof("report", trace, *options)
    assert (done.exit_code, done.stderr) == (0, "")
    assert done.stdout.startswith(start)
    assert "double" in done.stdout


def test_state_in_the_middle_of_a_kernel(kprof, trace):
    kernel = json.loads(kprof("report", trace, "--format", "json").stdout)["kernels"][0]
    state = json.loads(kprof("state", trace, "--kernel", 1, "--format", "json").stdout)
    assert state["time_ns"] == pytest.approx(kernel["start_ns"] + kernel["duration_ns"] / 2, abs=0.001)
    assert [(queue["name"], queue["state"]) for queue in state["queues"]] == [
        ("compute", "running"),
        ("copy", "waiting"),  # to download the product
    ]
    assert {"name": "timeline", "value": 0} in state["signals"]
    a, b = (next(buffer for buffer in state["buffers"] if buffer["name"] == name) for name in "ab")
    assert (a["arena"], a["size"], b["size"]) == ("hbm0", 20 * 4096 * 4, 20 * 4096 * 4)
    assert abs(a["offset"] - b["offset"]) >= a["size"]
    assert [greenlet["program"] for greenlet in state["greenlets"]] == list(range(20))
    assert sum(state["programs"].values()) == 20


def test_state_at_a_time(kprof, trace):
    """Each program computes for 100 µs, so at 50 µs the first sixteen do, and four wait for a PE."""
    state = json.loads(kprof("state", trace, "--at", "0.05ms", "--format", "json").stdout)
    assert state["time_ns"] == 50_000
    assert [(g["pe"], g["program"], g["state"], g["source"]["line"]) for g in state["greenlets"][:16]] == [
        (n, n, "running", 5) for n in range(16)
    ]
    assert state["programs"] == {"queued": 4, "resident": 16, "finished": 0}
    text = " ".join(kprof("state", trace, "--at", "50us").stdout.split())
    for part in ("kernel 1/2 double twice model.py:9", "16 on a PE, 4 queued", "15 #1 15 model.py:5 running"):
        assert part in text


def test_state_at_both_ends_of_the_run(kprof, trace):
    end_ps = round(json.loads(kprof("report", trace, "--format", "json").stdout)["time_ns"] * 1000)
    assert [kprof("state", trace, "--at", f"{time}ps").exit_code for time in (0, end_ps, end_ps + 1)] == [0, 0, 2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "exactly one of --kernel N and --at TIME"),
        (["--kernel", "1", "--at", "1us"], "exactly one of"),
        (["--kernel", "0"], "kernels 1 to 2"),
        (["--kernel", "9" * 30], "kernels 1 to 2"),
        (["--at", "12.5"], "one of s, ms, us, ns or ps"),
        (["--at", "-1us"], "is not a time"),
        (["--at", "1e99s"], "is after the run"),
    ],
)
def test_state_refuses_a_bad_instant(kprof, trace, options, cause):
    done = kprof("state", trace, *options)
    assert (done.exit_code, done.stdout) == (2, "")
    assert cause in done.stderr


def test_export(kprof, trace, tmp_path):
    assert kprof("export", trace, "-o", "out.json").exit_code == 0
    events = json.loads((tmp_path / "out.json").read_bytes())["traceEvents"]
    assert [event["name"] for event in events if event.get("cat") == "kernel"] == ["double", "matmul"]


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("out.txt", "must end in"),
        ("", "must end in"),
        ("none/out.json", "no folder"),
        ("x" * 300 + ".json", "too long"),
    ],
    ids=lambda value: value[:20],
)
def test_export_refuses_a_bad_target(kprof, trace, output, cause, tmp_path):
    done = kprof("export", trace, "-o", output)
    assert (done.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert cause in done.stderr


def execute(path, sql):
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute(sql)


BAD_FILES = {
    "missing": ("there is no file", lambda path, good: None),
    "folder": ("is a folder", lambda path, good: path.mkdir()),
    "empty": ("is empty", lambda path, good: path.touch()),
    "text": ("not a kprof trace", lambda path, good: path.write_text(SCRIPT)),
    "foreign": ("not a kprof trace", lambda path, good: execute(path, "CREATE TABLE launches (id)")),
    "halved": ("damaged", lambda path, good: path.write_bytes(good.read_bytes()[: good.stat().st_size // 2])),
    "clipped": ("damaged", lambda path, good: path.write_bytes(good.read_bytes()[:-10])),
    "newer": ("has format 99", lambda path, good: execute(shutil.copy(good, path), "PRAGMA user_version = 99")),
}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("fault", BAD_FILES)
def test_a_file_that_is_no_trace_is_named_with_the_cause(kprof, trace, command, fault, tmp_path):
    cause, make = BAD_FILES[fault]
    make(tmp_path / "bad.kprof", trace)
    done = kprof(command, "bad.kprof", *COMMANDS[command])
    assert (done.exit_code, done.stdout) == (2, "")
    assert "bad.kprof" in done.stderr
    assert cause in done.stderr
    assert {file.name for file in tmp_path.iterdir()} <= {"bad.kprof"}


@pytest.mark.parametrize("command", ["report", "state", "query"])
def test_a_reader_that_has_left_the_pipe_gets_no_traceback(trace, command):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        args = [sys.executable, "-m", "kprof", command, trace, *COMMANDS[command]]
        env = os.environ | {"PYTHONUNBUFFERED": ""}
        assert subprocess.run(args, stdout=pipe, stderr=subprocess.PIPE, env=env, timeout=120).stderr == b""
