import json
import sys

import pytest
from click.testing import CliRunner

from kprof.cli import main
from kprof.session.request import Request
from kprof.sweep import files, plot
from kprof.sweep.journal import Journal
from kprof.sweep.outcome import Outcome
from kprof.sweep.points import parse_axis, span

MANY = ",".join(map(str, range(1, 102)))


def request(script="model.py", args=()):
    return Request(script=str(script), args=list(args), output="", device="npu", overrides={}, values="whole")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--set pe.scratchpd=1MiB", "did you mean pe.scratchpad?"),
        ("--set pe.scratchpad=1MiB,2MiBs", "needs a number and one of"),
        ("--set pes=1,,2", "takes KEY=A,B,C"),
        ("--set pes=1 --set pes=2", "gives pes twice"),
        ("--device npu,nup", "unknown device"),
        (f"--set pes={MANY} --arg n={MANY}", "10,201 points"),
        ("--arg batch=1,2 -- {btach}", "did you mean {batch}?"),
        ("--dim n=1,2", "is for .onnx and .pt2"),
        ("--set pes=1 -o model.py", "both the script and the table"),
        ("--set pes=1 --include absent", "no such file"),
        ("--set pes=1 --scheduler nowhere", "tcp://HOST:PORT"),
        ("--set pes=1 --scheduler tcp://127.0.0.1:8786", "needs the cluster extra"),
        ("", "say what to vary"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(script, tmp_path, monkeypatch, flags, said):
    monkeypatch.chdir(script("open('ran', 'w')").parent)
    monkeypatch.setitem(sys.modules, "distributed", None)
    done = CliRunner().invoke(main, ["sweep", "model.py", *flags.split()])
    assert (done.exit_code, said in done.stderr) == (2, True), done.output
    assert [path.name for path in tmp_path.iterdir()] == ["model.py"]


def test_an_argument_is_an_option_unless_it_has_a_place():
    axes = [parse_axis("device", "npu"), parse_axis("arg", r"shape=2\,3,4"), parse_axis("arg", "mode=,--fused")]
    assert [point.request.args for point in span(request(args=["{mode}", "x"]), axes)] == [
        ["x", "--shape", "2,3"],
        ["--fused", "x", "--shape", "2,3"],
        ["x", "--shape", "4"],
        ["--fused", "x", "--shape", "4"],
    ]


def test_only_what_imports_reach_goes_with_a_script(tmp_path):
    wanted = {"model.py": "import a", "a.py": "from pack import b", "pack/__init__.py": "", "pack/b.py": "import c.d"}
    wanted |= {"c/d.py": "", "pack/small.json": "", "extra/rows.csv": ""}
    others = {"other.py": "", "c/rows.csv": "", "pack/big.bin": "0" * 300_000, "extra/.git/HEAD": ""}
    others |= {"extra/env/pyvenv.cfg": "", "extra/env/lib.py": ""}
    for name, content in (wanted | others).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    found = files.shared(request(tmp_path / "model.py"), [str(tmp_path / "extra")], [])
    assert found == sorted(str(tmp_path / name) for name in wanted)


def test_a_journal_torn_at_any_byte_keeps_its_whole_lines_and_takes_more(tmp_path):
    path, outcome = tmp_path / "journal", Outcome("error", "why", lasting=True)
    Journal(path, fresh=False).add("first", outcome)
    first = path.stat().st_size
    Journal(path, fresh=False).add("torn", outcome)
    whole = path.read_bytes()
    for size in range(first, len(whole)):
        path.write_bytes(whole[:size])
        Journal(path, fresh=False).add("next", outcome)
        assert list(map(Journal(path, fresh=False).get, ("first", "torn", "next"))) == [outcome, None, outcome]
    assert Journal(path, fresh=True).get("first") is None


def test_bars_are_in_proportion_and_a_wide_grid_fits_the_page():
    bars = plot.draw([("n", "abc")], [1000, 500, None], 500, 100, blocks=True)[-3:]
    assert [(line.count("█"), "*" in line) for line in bars] == [(50, False), (25, True), (0, False)]
    grid = plot.draw([("m", "ab"), ("n", MANY.split(",")[:40])], range(1, 81), 1, 80, blocks=False)
    assert max(map(len, grid)) <= 80
    assert (grid[-2].split()[1][0], grid[-1][-1]) == ("*", "8")


def test_a_point_has_the_figures_of_a_plain_run(cli, script):
    script("print('noise'); x = Tensor(np.ones((96, 96), np.float32)); (x @ x).realize()")
    done = cli("sweep", "model.py", "--set", "pes=0,2", "--format", "json")
    impossible, point = json.loads(done.stdout)["points"]
    assert (done.returncode, impossible["status"], point["best"]) == (1, "refused", True)
    cli("run", "model.py", "--set", "pes=2")
    report = json.loads(cli("report", "model.kprof", "--format", "json").stdout)
    assert [point[key] for key in ("time_ns", "setup_ns", "peak_bytes", "limit")] == [
        *(report[key] for key in ("time_ns", "setup_ns", "peak_bytes")),
        report["kernels"][0]["limit"],
    ]
