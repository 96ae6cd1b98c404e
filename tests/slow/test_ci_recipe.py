"""The shell steps of the workflows in examples/ci, run in a scratch repository as GitHub's runner would run them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent.parent
MODEL = """import numpy as np, kprof
x = w = kprof.Tensor(np.ones((64, 64), np.float32))
x = (x @ w).realize()
"""
LAYER = "x = (x @ w).tanh().realize()\n"
RACE = """@kprof.kernel
def clash(out, tl):
    tl.store(out, tl.load(out, shape=(4,), dtype="f32") + tl.program_id(0))
clash[2](x)
"""
PATH = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
OUTSIDE_CI = {key: value for key, value in os.environ.items() if not key.startswith("GITHUB_")} | {"PATH": PATH}


def shell(line, folder, env=OUTSIDE_CI):
    return subprocess.run(["bash", "-e", "-c", line], cwd=folder, env=env, capture_output=True, text=True, timeout=300)


@pytest.fixture
def repo(tmp_path):
    folder = tmp_path / "a repo"
    (folder / "ci").mkdir(parents=True)
    shutil.copy(ROOT / "examples/ci/gate.sh", folder / "ci")
    shell("git init", folder).check_returncode()
    commit(folder, MODEL)
    return folder


def commit(repo, model):
    (repo / "model.py").write_text(model)
    shell("git add model.py ci && git -c user.name=a -c user.email=a@b commit -m change", repo).check_returncode()


def job(workflow, repo):
    """The status of its steps after the install, their annotations, and the job's summary."""
    (gate,) = yaml.safe_load((ROOT / "examples/ci" / workflow).read_text())["jobs"].values()
    temp = repo.parent / "temp"
    shutil.rmtree(temp, ignore_errors=True)
    shell("git worktree prune", repo)
    temp.mkdir()
    (summary := temp / "summary").touch()
    runner = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": repo, "RUNNER_TEMP": temp, "GITHUB_STEP_SUMMARY": summary}
    for step in gate["steps"]:
        if "run" in step and step["name"] != "Install":
            assert "${{" not in step["run"]
            if (done := shell(step["run"], repo, OUTSIDE_CI | gate["env"] | runner)).returncode:
                break
    assert "Traceback" not in done.stderr or "model.py" in done.stderr
    upload = gate["steps"][-1]
    assert "!cancelled()" in upload["if"] and (repo / upload["with"]["path"] / "model.kprof").exists()
    return (
        done.returncode,
        [line for line in done.stdout.splitlines() if line.startswith("::error")],
        summary.read_text(),
    )


def test_a_committed_baseline_passes_its_own_model_and_fails_a_slower_or_a_faulty_one(repo):
    workflow = "committed-baseline.yml"
    assert job(workflow, repo)[0] == 2
    shell("bash ci/gate.sh --write model run model.py --check", repo).check_returncode()
    status, errors, summary = job(workflow, repo)
    assert (status, errors) == (0, []) and summary

    commit(repo, MODEL + LAYER)
    status, errors, summary = job(workflow, repo)
    assert status == 1 and errors[0].startswith("::error file=model.py,line=4,") and "tanh" in summary

    commit(repo, MODEL + RACE)
    status, errors, _ = job(workflow, repo)
    assert status == 1 and errors[0].startswith("::error file=model.py,line=6,title=kprof%3A race")


def test_a_failed_run_neither_passes_nor_replaces_the_baseline(repo):
    shell("bash ci/gate.sh --write model run model.py", repo).check_returncode()
    before = (repo / "baselines/model.json").read_text()
    commit(repo, MODEL + "1 / 0\n")
    assert shell("bash ci/gate.sh --write model run model.py", repo).returncode == 1
    assert (repo / "baselines/model.json").read_text() == before
    status, errors, _ = job("committed-baseline.yml", repo)
    assert status == 1 and "ZeroDivisionError" in errors[0]


def test_the_base_branch_passes_moved_lines_and_fails_a_layer_more(repo):
    commit(repo, "# a comment\n" + MODEL)
    assert job("base-branch.yml", repo)[:2] == (0, [])
    commit(repo, MODEL + LAYER)
    status, errors, _ = job("base-branch.yml", repo)
    assert status == 1 and errors[0].startswith("::error file=model.py,line=4,")


def test_a_baseline_is_the_same_from_another_folder_hash_seed_and_locale(repo, tmp_path):
    other = shutil.copytree(repo, tmp_path / "elsewhere")
    for folder, env in ((repo, {"PYTHONHASHSEED": "1"}), (other, {"PYTHONHASHSEED": "2", "LC_ALL": "C", "CC": "none"})):
        shell('bash ci/gate.sh --write model run "$PWD/model.py"', folder, OUTSIDE_CI | env).check_returncode()
    assert (repo / "baselines/model.json").read_bytes() == (other / "baselines/model.json").read_bytes()
