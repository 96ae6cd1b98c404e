"""The pytest plugin, in a pytest of its own. Starting one is what costs, so each has many cases."""

import json
import re
from pathlib import Path

import pytest

import kprof

pytest_plugins = ["pytester"]

HEAD = """
import unittest
import numpy as np, pytest, kprof
from kprof import Tensor

def work(layers=1):
    x, w = Tensor(np.ones((64, 64), np.float32)), Tensor(np.ones((64, 64), np.float32))
    for _ in range(layers):
        x = x @ w
    return x.numpy()

@kprof.kernel
def clash(out, tl):
    tl.store(out, tl.load(out, shape=(4,), dtype="f32") + tl.program_id(0))

def race():
    clash[2](Tensor(np.ones(4, np.float32)))

def stall():
    kprof.Queue("compute").wait(kprof.Signal("never"), 1).submit()
"""
RECORDER = """
import json
def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        with open("outcomes.jsonl", "a") as file:
            outcome = report.outcome if report.when == "call" else f"{report.outcome} at {report.when}"
            print(json.dumps([report.nodeid.partition("::")[2], outcome, report.longreprtext]), file=file)
"""


@pytest.fixture
def session(pytester, monkeypatch):
    """Runs a test module, and gives each test's outcome and message."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeconftest(RECORDER)

    def run(body, *flags):
        pytester.makepyfile(test_it=HEAD + body)
        log = pytester.path / "outcomes.jsonl"
        log.write_text("")
        run.output = pytester.runpytest_subprocess("-p", "kprof", "--strict-markers", *flags).stdout.str()
        rows = [json.loads(line) for line in log.read_text().splitlines()]
        return {name: outcome for name, outcome, _ in rows}, {name: message for name, _, message in rows}

    return run


@pytest.fixture(scope="module")
def figures(tmp_path_factory):
    """Of `work` without the plugin. This comes before pytester, which unloads what is imported while it is in use."""
    exec(HEAD, space := {})
    with kprof.capture(tmp_path_factory.mktemp("plain") / "run.kprof") as plain:
        space["work"]()
    assert plain.trace.setup_ns > 0
    return round((plain.trace.time_ns - plain.trace.setup_ns) * 1000), plain.trace.peak_bytes


def named_outcomes(outcomes):
    """A case's name begins with the outcome that it should have."""
    meanings = {"passes": "passed", "fails": "failed", "skips": "skipped", "refused": "failed at setup"}
    return {name: meanings[re.search("test_([a-z]+)", name)[1]] for name in outcomes}


def test_budgets_decide_the_outcome_and_only_failures_keep_their_traces(session, pytester, figures):
    work_ps, peak = figures
    outcomes, said = session(f"""
@pytest.mark.kprof(max_time="{work_ps} ps", max_memory="{peak} B")
def test_passes_at_the_budgets(): work()

@pytest.mark.kprof(max_time="{work_ps - 1} ps")
def test_fails_on_time(kprof_run): work()

@pytest.mark.kprof(max_memory="{peak - 1} B")
def test_fails_on_memory(): work()

@pytest.mark.kprof(max_time="{work_ps} ps")
def test_passes_without_its_fixtures_and_what_follows_a_look(busy, kprof_run):
    work()
    assert [kernel.name for kernel in kprof_run.trace.kernels] == ["matmul"]
    work(3)

@pytest.fixture
def busy(): work(2)

@pytest.mark.kprof(max_time="1 s")
def test_fails_with_only_setup(): Tensor(np.ones(4, np.float32)).realize()

@pytest.mark.kprof(max_time="1 s")
def test_fails_with_nothing_run(): Tensor(np.ones(4)) + 1

@pytest.mark.kprof(device="npu-x4", max_time="1 ps", values=False)
class TestNear:
    @pytest.mark.kprof(max_time=None, detail="kernels", overrides={{"pe.scratchpad": "512 KiB"}})
    def test_passes_with_keys_added_up(self, kprof_run):
        trace = kprof_run.trace
        assert (trace.device, trace.values, trace.overrides) == ("npu-x4", "none", {{"pe.scratchpad": "512 KiB"}})

@pytest.mark.kprof(check=True)
def test_fails_on_a_race(): race()

@pytest.mark.kprof(check=True, expect="race")
def test_passes_with_the_race_expected(): race()

@pytest.mark.kprof(check=True, allow=["race", "nan"])
def test_passes_with_the_race_allowed(): race()

@pytest.mark.kprof(check=True, max_findings=1)
def test_passes_with_one_finding_to_spare(): race()

@pytest.mark.kprof(expect="race")
def test_fails_without_the_expected_race(): race()

@pytest.mark.kprof(expect="deadlock")
def test_passes_with_a_deadlock_at_the_end(): stall()

def test_fails_with_a_deadlock_at_the_end(kprof_run): stall()

@pytest.mark.kprof(expect="deadlock", max_time="1 s")
def test_fails_when_incomplete():
    work(), stall()
    with pytest.raises(kprof.Deadlock):
        kprof.synchronize()

@pytest.mark.kprof(max_time="1 ps")
def test_skips_inside(): work(), pytest.skip()

@pytest.mark.xfail(strict=True)
@pytest.mark.kprof(max_time="1 ps")
def test_skips_as_an_expected_failure(): work()

@pytest.mark.parametrize("name", ["../a b", "..:a/b", "x" * 400])
def test_fails_by_itself(kprof_run, name): work(), 1 / 0

class TestCase(unittest.TestCase):
    @pytest.mark.kprof(max_time="1 ps")
    def test_fails_as_a_case(self): work()

    @pytest.mark.kprof(max_time="1 ps")
    def test_skips_as_a_case(self): self.skipTest("no")

def test_passes_unrecorded():
    import gc
    from kprof.engine.runtime import context
    assert context.recording() is None and gc.isenabled()

@pytest.mark.kprof(max_tiem="1 ms")
def test_refused_typo(): pass

@pytest.mark.kprof(max_time=1.5)
def test_refused_number(): pass

@pytest.mark.kprof(max_slowdown="2")
def test_refused_bare_percentage(): pass

@pytest.mark.kprof(allow="races")
def test_refused_kind(): pass

@pytest.mark.kprof(device="abacus")
def test_refused_device(): pass

@pytest.mark.kprof("npu")
def test_refused_positional(): pass
""")
    assert len(outcomes) == 29 and outcomes == named_outcomes(outcomes), said
    phrases = {
        "fails_on_time": "matmul  test_it.py:8",
        "fails_on_memory": "memory 48.0 KiB is over the budget",
        "fails_with_nothing_run": "ran nothing",
        "fails_with_only_setup": "ran nothing",
        "fails_on_a_race": "1 finding: race",
        "fails_without_the_expected_race": "only with check=True",
        "fails_when_incomplete": "incomplete",
        "fails_by_itself[../a b]": "ZeroDivisionError",
        "refused_typo": "did you mean 'max_time'?",
        "refused_number": 'without a unit: write a string, as in "1.5 ms"',
        "refused_bare_percentage": "write 2%",
        "refused_kind": "did you mean 'race'?",
        "refused_device": "unknown device 'abacus'",
    }
    for name, phrase in phrases.items():
        assert phrase in said[f"test_{name}"]
    failed = [name for name, outcome in outcomes.items() if outcome == "failed"]
    kept = {Path(re.search(r"kprof view ([\w./-]{1,150})$", said[name])[1]).resolve() for name in failed}
    assert kept == set((pytester.path / "kprof-traces").iterdir()) and len(kept) == len(failed)
    for path in kept:
        with kprof.open(path) as trace:
            assert trace.target.startswith("test_fails")


def test_a_baseline_is_written_on_request_and_then_catches_a_layer_more(session, pytester):
    body = """
@pytest.mark.parametrize("name", ["a/b", "a:b"])
@pytest.mark.kprof(baseline=True)
def test_grows(name): work(LAYERS if name == "a/b" else 2)

@pytest.mark.kprof(max_slowdown="100%", max_memory_growth="100%")
def test_has_room(): work(LAYERS)

@pytest.mark.kprof(baseline="racy.json", check=True, allow="race")
def test_may_race(): race()
"""
    outcomes, _ = session(f"{body}LAYERS = 2", "--kprof-write-baselines")
    assert set(outcomes.values()) == {"passed"} and "wrote baselines/test_it/test_has_room.json" in session.output
    baselines = list(pytester.path.glob("baselines/test_it/*.json"))
    assert len(baselines) == 3 and not any(str(pytester.path) in path.read_text() for path in baselines)
    assert not (pytester.path / "kprof-traces").exists()

    new = "\n@pytest.mark.kprof(baseline=True)\ndef test_new(): work()"
    outcomes, said = session(f"{body}LAYERS = 3{new}", "--kprof-traces", "up/load")
    assert [name for name, outcome in outcomes.items() if outcome != "passed"] == ["test_grows[a/b]", "test_new"]
    assert all(word in said["test_grows[a/b]"] for word in ("2%", "matmul", "test_it.py:8", "kprof view up/load/"))
    assert "no baseline baselines/test_it/test_new.json" in said["test_new"]


def test_other_tests_load_nothing_and_run_no_hook(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile("""
        import sys
        def test_plain(pytestconfig):
            assert {name for name in sys.modules if name.startswith("kprof")} == {"kprof", "kprof.pytest_plugin"}
            assert not {"numpy", "textual", "torch"} & set(sys.modules)
            for name, hook in vars(pytestconfig.hook).items():
                if "runtest" in name or "fixture" in name:
                    assert not [each for each in hook.get_hookimpls() if each.function.__module__.startswith("kprof")]
    """)
    pytester.runpytest_subprocess("-p", "kprof").assert_outcomes(passed=1)
