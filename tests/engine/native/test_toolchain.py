import os
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

from kprof.engine.core.errors import BuildError
from kprof.engine.native import toolchain

pytestmark = pytest.mark.skipif(toolchain.compiler() is None, reason="there is no C compiler")

SOURCE = "int twice(int x) { return 2 * x; }"
USE = f"""
from kprof.engine.native.toolchain import build
assert build({SOURCE!r}, "a test").function("twice", "int(*)(int)")(21) == 42
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KPROF_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def wrap_compiler(tmp_path, monkeypatch):
    """Puts a script before the compiler, as ccache would be. Gives a function that counts its calls."""
    real, script, log = toolchain.compiler(), tmp_path / "my wrapper", tmp_path / "calls"

    def wrap(body=""):
        script.write_text(f'#!/bin/sh\necho >> {shlex.quote(str(log))}\n{body}\nexec "$@"\n')
        script.chmod(0o755)
        monkeypatch.setenv("CC", shlex.join([str(script), *real]))
        return lambda: len(log.read_text())

    return wrap


def twice(source=SOURCE, stamp=""):
    return toolchain.build(source, "a test", stamp).function("twice", "int(*)(int)")


def test_a_library_is_built_once_for_each_source_stamp_and_compiler(wrap_compiler):
    calls = wrap_compiler()
    assert twice()(4) == 8
    once = calls()
    assert twice()(5) == 10 and calls() == once
    assert twice(stamp="other")(1) == 2 and calls() == 2 * once
    assert twice(SOURCE.replace("2", "3"))(1) == 3 and calls() == 3 * once
    wrap_compiler("# upgraded")
    assert twice()(1) == 2 and calls() == 4 * once


def test_runs_that_share_a_cache_all_succeed(cache):
    runs = [subprocess.Popen([sys.executable, "-P", "-c", USE]) for _ in range(3)]
    assert [run.wait(60) for run in runs] == [0] * 3
    assert {path.suffix for path in cache.glob("native/*/*")} == {".so"}


def _flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "truncated": lambda path: os.truncate(path, 1000),
    "empty": lambda path: os.truncate(path, 0),
    "flipped": _flip,
    "folder": lambda path: (path.unlink(), (path / "inside").mkdir(parents=True)),
    "file for the folder": lambda path: (shutil.rmtree(path.parent), path.parent.touch()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_rebuilt(damage, cache, tmp_path, wrap_compiler, monkeypatch):
    calls = wrap_compiler()
    twice()
    once = calls()
    copy = shutil.copytree(cache, tmp_path / "copy")  # the first is mapped into this process
    monkeypatch.setenv("KPROF_CACHE_DIR", str(copy))
    DAMAGE[damage](*copy.glob("native/*/*.so"))
    assert twice()(4) == 8 and calls() == 2 * once
    assert twice()(4) == 8 and calls() == 2 * once


def test_a_cache_that_cannot_be_written_is_done_without(cache):
    cache.touch()
    assert twice()(4) == 8


def test_the_cache_follows_xdg(tmp_path, monkeypatch):
    monkeypatch.delenv("KPROF_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    twice()
    assert len(list(tmp_path.glob("xdg/kprof/native/*/*.so"))) == 1


def test_a_compiler_that_refuses_native_tuning_still_builds(wrap_compiler):
    wrap_compiler('case "$*" in *=native*) exit 1;; esac')
    assert twice()(4) == 8


def test_fast_math_in_cc_leaves_subnormals_and_nans_alone(monkeypatch):
    monkeypatch.setenv("CC", shlex.join([*toolchain.compiler(), "-ffast-math"]))
    is_nan = toolchain.build("int f(float x) { return x != x; }", "a test").function("f", "int(*)(float)")
    assert is_nan(np.nan) == 1
    assert (np.float32(1e-38) / np.float32(4)).view(np.uint32) != 0


def test_a_failed_build_names_the_command_and_the_error(cache):
    with pytest.raises(BuildError, match=r"(?s)cannot build a test: `.*-O3.*generated\.c:1.*error.*nowhere"):
        twice("int twice(int x) { return nowhere; }")
    assert not cache.exists()


def test_a_missing_symbol_is_named():
    with pytest.raises(BuildError, match="a test has no C symbol 'thrice'"):
        toolchain.build(SOURCE, "a test").function("thrice", "int(*)(int)")
    with pytest.raises(BuildError, match="elsewhere"):
        twice("int elsewhere(int); int twice(int x) { return elsewhere(x); }")


@pytest.mark.parametrize("command", ["no-such-compiler -O2", "'unclosed"])
def test_a_missing_compiler_is_named(command, monkeypatch):
    monkeypatch.setenv("CC", command)
    assert toolchain.compiler() is None
    with pytest.raises(BuildError, match=command):
        twice()
