"""The commands that read a trace: `view`, `report`, `state` and `export`."""

import sys
from pathlib import Path

import click

from kprof.cli.errors import BadInput

_TRACE = click.argument("path", metavar="TRACE", type=click.Path(path_type=Path, readable=False))


@click.command()
@_TRACE
def view(path: Path) -> None:
    """Step through a trace in the terminal."""
    from kprof.trace.reader import Trace

    Trace(path).close()
    if not (sys.stdout.isatty() and sys.stdin.isatty()):
        raise BadInput("`kprof view` needs a terminal; `kprof report` and `kprof state` print text")
    from kprof.tui.app import run_app

    run_app(path)


@click.command()
@_TRACE
def report(path: Path) -> None:
    """Print where a run's time and memory went."""


@click.command()
@_TRACE
def state(path: Path) -> None:
    """Print the machine at one instant."""


@click.command()
@_TRACE
def export(path: Path) -> None:
    """Write a trace for Perfetto."""
