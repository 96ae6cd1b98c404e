import json
import re
import runpy
from pathlib import Path

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

import kprof
from kprof.cli import main
from kprof.trace import diff

FORMATS = ("text", "markdown", "json", "github")
FIXTURES = Path(__file__).parents[2] / "fixtures"
RACE = {"kind": "race", "severity": "error", "message": "two writes", "sources": [{"file": "k.py", "line": 12}]}


@pytest.fixture
def gate(tmp_path):
    """`kprof diff` of two reports, or of two files' bytes."""

    def run(old, new, *options):
        for name, side in (("old", old), ("new", new)):
            (tmp_path / name).write_bytes(side if isinstance(side, bytes) else json.dumps(side).encode())
        words = ["diff", str(tmp_path / "old"), str(tmp_path / "new"), *options]
        return CliRunner().invoke(main, words, catch_exceptions=False)

    return run


def test_a_run_passes_against_its_repeat_at_zero(cli, script, tmp_path):
    path = script("x = Tensor(np.ones((33, 33), np.float32)); print((x @ x).sum().item())")
    for name in ("a.kprof", "b.kprof"):
        with kprof.capture(tmp_path / name) as run:
            runpy.run_path(str(path))
        run.trace.close()
    piped = CliRunner().invoke(main, ["report", str(tmp_path / "a.kprof"), "--format", "json"]).stdout
    done = cli("diff", "/dev/stdin", "b.kprof", "--max-slowdown", "0%", "--max-memory-growth", "0 %", input=piped)
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "Passed: time unchanged, peak memory unchanged")


@pytest.mark.parametrize("name", ["format1.kprof", "format2.kprof"])
def test_older_traces_compare(gate, name):
    trace = (FIXTURES / name).read_bytes()
    found = json.loads(gate(trace, trace, "--format", "json").stdout)
    assert (found["causes"], found["matched"] > 0) == ([], True)


@pytest.mark.parametrize(
    ("keys", "options", "status"),
    [
        ({"time_ns": 1020}, ["--max-slowdown", "2%"], 0),
        ({"time_ns": 1020.001}, ["--max-slowdown", "2%"], 1),
        ({"time_ns": 9000, "setup_ns": 8000}, ["--max-slowdown", "0%"], 0),
        ({"time_ns": 9000, "peak_bytes": 10**9}, [], 0),
        ({"time_ns": 9000, "peak_bytes": 6144}, ["--max-memory-growth", "50%"], 0),
        ({"peak_bytes": 6145}, ["--max-memory-growth", "50%"], 1),
        ({"time_ns": 9000}, ["--max-slowdown", "0%", "--region", "h.0"], 0),
        ({"complete": False}, [], 1),
        ({"findings": [RACE]}, [], 1),
        ({"findings": [RACE | {"severity": "warning"}]}, ["--max-slowdown", "0%"], 0),
        ({}, ["--max-slowdown", "2"], 2),
        ({}, ["--region", "h.9"], 2),
        ({}, ["--region", ""], 2),
    ],
)
def test_the_status(gate, report, keys, options, status):
    for format in FORMATS:
        assert gate(report(), report(**keys), *options, "--format", format).exit_code == status


def test_an_incomplete_baseline_never_passes_but_one_with_errors_does(gate, report):
    done = gate(report(complete=False), report())
    assert (done.exit_code, done.stdout.splitlines()[0]) == (1, "Failed: OLD is incomplete")
    assert gate(report(findings=[RACE]), report(), "--max-slowdown", "0%").exit_code == 0


def test_growth_from_nothing_exceeds_any_budget(gate, report):
    assert gate(report([]), report([]), "--max-slowdown", "0%").exit_code == 0
    for format in FORMATS:
        done = gate(report([]), report(), "--max-slowdown", "900%", "--format", format)
        assert (done.exit_code, "up from zero" in done.stdout) == (1, True)


def test_a_run_that_leaves_the_device_unused_is_no_speed_up(gate, report):
    done = gate(report(), report([]), "--max-slowdown", "2%")
    assert (done.exit_code, "NEW has no work on the device" in done.stdout) == (1, True)
    assert gate(report(), report([])).exit_code == 0


def test_part_of_a_run_is_not_said_to_be_within_a_budget(gate, report):
    assert "within" in gate(report(), report(), "--max-slowdown", "2%").stdout
    assert "within" not in gate(report(), report(complete=False), "--max-slowdown", "2%").stdout


def test_work_that_leaves_a_region_shows_in_the_whole_run(gate, report):
    new = report([("matmul", 500, "h.0", 3), ("matmul", 1500, "other", 4)])
    assert re.search(r"whole run .* \+100.00%", gate(report(), new, "--region", "h.0").stdout)


def test_renaming_a_region_does_not_turn_its_gate_off(gate, report):
    done = gate(report(), report([("matmul", 5000, "block", 3)]), "--region", "h.0", "--max-slowdown", "2%")
    assert (done.exit_code, "NEW has no region h.0" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"device": "h100"}, "OLD ran on npu, and NEW on h100"),
        ({"description": {"pe": {"clock": 2}}}, "pe.clock 1 → 2"),
        ({"overrides": {"pes": "2"}}, "pes=2"),
        ({"clock": "measured"}, "NEW has a measured clock"),
        ({"values": "none"}, "Only NEW ran with --no-values"),
        ({"host_fallbacks": [{"op": "aten.svd", "count": 2}]}, "aten.svd 0 → 2"),
    ],
)
def test_what_makes_runs_unlike_is_said_in_every_format(gate, report, keys, said):
    old = report(values="whole", description={"pe": {"clock": 1}})
    for format in FORMATS:
        out = gate(old, old | keys, "--format", format).stdout
        assert said in (str(json.loads(out)["caveats"]) if format == "json" else out)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_baseline_saved_on_windows_reads_the_same(gate, report, encoding):
    old, new = report([("größe", 900, "h.0", 3)]), report()
    saved = json.dumps(old, indent=1, ensure_ascii=False).replace("\n", "\r\n").encode(encoding)
    assert gate(saved, new).stdout == gate(old, new).stdout


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        (b"", "is empty"),
        (b'{"schema": 1,\n "kern', "line 2"),
        (b'{\n<<<<<<< HEAD\n"time_ns": 1', "merge conflict"),
        (b"[" * 100_000, "neither a trace nor JSON"),
        (b"\x89PNG\xff", "neither a trace nor JSON"),
        (b'{"traceEvents": []}', "not a kprof report"),
        (b"SQLite format 3\0rest", "not a kprof trace"),
        ({"schema": 2}, "upgrade"),
        ({"schema": "1"}, "schema is not the number 1"),
        ({"complete": "false"}, "complete is not true or false"),
        ({"time_ns": float("nan")}, "time_ns is not a time"),
        ({"setup_ns": 1e9}, "setup_ns is more than time_ns"),
        ({"findings": [{"kind": "race"}]}, "findings[0].severity is missing"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_bad_file_is_named_with_its_fault(gate, report, bad, said):
    done = gate(bad if isinstance(bad, bytes) else report(**bad), report())
    assert (done.exit_code, said in done.stderr, "old" in done.stderr) == (2, True, True), done.stderr


def test_names_stay_text_in_a_pull_request(saved):
    name = "</details><b>x</b> [a](b) `c` *d* | @octo@cat #12 GH-3 https://a.test www.a.test :x: \\\n# e \x1b[2J"
    new = saved([(name, 5000, name, 1)], device=name, findings=[RACE | {"kind": name, "message": name}])
    verdict = diff.judge(diff.compare(saved(), new, name))
    html = MarkdownIt().enable("table").render(diff.render(verdict, "markdown"))
    assert html.count("&lt;b&gt;x&lt;/b&gt; [a](b) `c` *d* |") >= 4
    assert not re.search(r"<(a|b|em|h1)\b|@|#\w|GH-3|://|www\.|:x:", re.sub("<code>.*?</code>", "", html))
    assert html.count("<details") == html.count("</details>")
    assert "\x1b" not in diff.render(verdict, "text") + html


def test_markdown_fits_a_comment_whatever_the_names(saved):
    names = [chr(0x4E00 + at) + "&" * 5000 for at in range(100)]
    new = saved([(name, 5 + at, "", at) for at, name in enumerate(names)], findings=[RACE | {"kind": n} for n in names])
    old = saved([(name, 4, "", at) for at, name in enumerate(names)])
    out = diff.render(diff.judge(diff.compare(old, new)), "markdown")
    assert len(out) < 65_536
    assert out.startswith("### ❌ Failed") and "75 more, together" in out
