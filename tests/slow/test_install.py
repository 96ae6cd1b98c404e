"""kprof as a user gets it: in a new environment, away from the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.skipif(not (shutil.which("git") and (ROOT / ".git").exists()), reason="it installs from a git checkout")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_kprof_runs_the_demo(tmp_path, source):
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":  # by way of the source distribution, which `build` makes first
        run("git", "clone", ROOT, "clone", cwd=tmp_path)
        run(sys.executable, "-m", "build", "--outdir", "dist", "clone", cwd=tmp_path)
        shutil.rmtree(tmp_path / "clone")
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    programs = tmp_path / "env" / "bin"
    run(programs / "pip", "install", requirement, cwd=tmp_path)

    assert "41 kernels" in run(programs / "kprof", "demo", "--headless", "--perfetto", "demo.pftrace", cwd=tmp_path)
    assert "transformer.py:" in run(programs / "kprof", "report", "transformer.kprof", cwd=tmp_path)
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    assert not any((packages / name).exists() for name in ("engine", "trace", "tui"))
    styles = {path.relative_to(ROOT) for path in (ROOT / "tui").rglob("*.tcss")}
    assert styles and all((packages / "kprof" / path).exists() for path in styles)
