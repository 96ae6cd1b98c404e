"""The pytest plugin. Every project that has kprof installed loads it, so all else waits until a test asks for it.

For the same reason it keeps to what old versions of pytest have, such as `hookwrapper`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from kprof.testing.run import Run

_FIXTURE, _MARKER = "kprof_run", "kprof"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kprof")
    traces = "the folder for the traces of failed tests (default: kprof-traces in the rootdir)"
    group.addoption("--kprof-traces", metavar="FOLDER", help=traces)
    group.addoption("--kprof-write-baselines", action="store_true", help="write baselines in place of comparing")
    parser.addini("kprof_traces", traces, default="kprof-traces")
    parser.addini("kprof_triton", "without Triton, let every conftest and test module import kprof's", "bool", False)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "kprof(device, overrides, check, values, detail, max_time, max_memory, max_findings, expect, allow, baseline, "
        "max_slowdown, max_memory_growth, region): run the test on a simulated accelerator, within these budgets",
    )


@pytest.fixture
def kprof_run(request: pytest.FixtureRequest) -> Run:
    """Records the test on a simulated device, as its `kprof` marker says. `.trace` ends the recording and gives it."""
    from kprof.testing.hooks import RUN

    if RUN not in request.node.stash:
        pytest.fail(f"{_FIXTURE} cannot be asked for late: name it as an argument, or mark the test", pytrace=False)
    return request.node.stash[RUN]  # type: ignore[no-any-return]


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    with _triton(early_config.getini("kprof_triton")):
        yield


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, None, None]:
    wanted = collector.config.getini("kprof_triton") or (
        isinstance(collector, pytest.Module) and _names_the_plugin(collector.path)
    )
    with _triton(wanted):
        yield


@pytest.hookimpl(trylast=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    """Hooks that run for each test are only registered if some test needs them."""
    items = [i for i in session.items if _FIXTURE in getattr(i, "fixturenames", ()) or i.get_closest_marker(_MARKER)]
    if items:
        from kprof.testing.hooks import Hooks

        session.config.pluginmanager.register(Hooks(session.config, items))


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """Here and not with the other hooks: under xdist, the process that prints collects no tests."""
    reports = (report for group in terminalreporter.stats.values() for report in group)
    if notes := sorted({note for report in reports for note in getattr(report, "kprof_notes", ())}):
        terminalreporter.section("kprof")
        for note in notes:
            terminalreporter.line(note)


def _names_the_plugin(module: Path) -> bool:
    with contextlib.suppress(OSError):
        source = module.read_bytes()
        return _FIXTURE.encode() in source or f"mark.{_MARKER}".encode() in source
    return False


def _triton(wanted: bool) -> contextlib.AbstractContextManager[None]:
    if not wanted:
        return contextlib.nullcontext()
    from kprof.testing.imports import triton_if_missing

    return triton_if_missing()
