"""`kprof run` and `kprof demo`."""

import contextlib
import os
import shlex
import shutil
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from kprof.cli import model_flags
from kprof.cli.errors import BadInput
from kprof.demos import DEMOS
from kprof.session.request import REFUSED, Request
from kprof.trace.claims import Claim
from kprof.trace.keeping import LEVELS, Choice

CHECK = click.option("--check", is_flag=True, help="Also look for races, undefined reads, index overflow and NaNs.")
NO_VALUES = click.option("--no-values", is_flag=True, help="Timing and placement only.")
_OPTIONS = [
    click.option("--headless", is_flag=True, help="No TUI: print a summary. Implied when output is not a terminal."),
    click.option("-o", "--output", metavar="FILE", help="The trace.  [default: <target's stem>.kprof]"),
    click.option("--device", metavar="NAME|FILE", help="See `kprof devices`.  [default: npu]"),
    click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Override one field of the device."),
    CHECK,
    NO_VALUES,
    click.option("--tile-values", is_flag=True, help="Compute generated kernels tile by tile."),
    click.option(
        "--break",
        "breaks",
        multiple=True,
        metavar="SPEC",
        help="Stop at a kernel's name or glob, FILE:LINE, signal:NAME>=N, write:BUFFER or nan; repeatable. "
        "A headless run prints the state there, and goes on.",
    ),
    click.option(
        "--detail",
        type=click.Choice(LEVELS),
        help="What the trace keeps of a kernel: every PE command, its programs' lives, or only its totals.  "
        "[default: full, or kernels if some are chosen]",
    ),
    click.option(
        "--detail-kernel",
        "detail_kernels",
        multiple=True,
        metavar="GLOB|N|N-M",
        help="Keep full detail for these kernels alone; repeatable.",
    ),
    click.option(
        "--detail-region",
        "detail_regions",
        multiple=True,
        metavar="GLOB",
        help="Keep full detail inside these regions alone; repeatable.",
    ),
    click.option(
        "--max-trace-size", metavar="SIZE", help="Detail stops at half of this, and the run at all.  [default: 16GiB]"
    ),
    click.option("--perfetto", metavar="FILE", help="Also export: .pftrace, .pftrace.gz or .json."),
    click.argument("script_args", nargs=-1, type=click.UNPROCESSED, metavar="[-- SCRIPT_ARGS]"),
]


def _run_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@click.command()
@click.argument("target")
@_run_options
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="NAME=FILE.npy",
    help="An input of a model file; repeatable. The others are generated from a seed.",
)
@click.option("--dim", "dims", multiple=True, metavar="NAME=N", help="A size that a model file leaves open.")
@click.option("--save-outputs", metavar="FILE.npz", help="Keep a model file's outputs, by name.")
def run(target: str, **options: Any) -> None:
    """Run a Python script, an .onnx file or a .pt2 export, record it, and open the debugger."""
    sys.exit(_run(target, **options))


_DEMO_HELP = "\n".join(
    [
        "Run a bundled example; none needs a network.\n\n\b",
        *(f"{name:<15} {each.about}" for name, each in DEMOS.items()),
        "\nThe last seven each have a fault of that kind, and run without it when given `-- --fixed`.",
    ]
)


@click.command(help=_DEMO_HELP)
@click.argument("name", type=click.Choice(list(DEMOS)), default=next(iter(DEMOS)), metavar="[NAME]")
@_run_options
def demo(name: str, **options: Any) -> None:
    chosen = DEMOS[name]
    options["device"] = options["device"] or chosen.device
    options["check"] |= chosen.check
    options["no_values"] |= chosen.no_values and not options["tile_values"]
    sys.exit(_run(str(chosen.path), **options))


def _run(
    script: str,
    headless: bool,
    output: str | None,
    device: str | None,
    settings: tuple[str, ...],
    check: bool,
    no_values: bool,
    tile_values: bool,
    breaks: tuple[str, ...],
    detail: str | None,
    detail_kernels: tuple[str, ...],
    detail_regions: tuple[str, ...],
    max_trace_size: str | None,
    perfetto: str | None,
    script_args: tuple[str, ...],
    inputs: tuple[str, ...] = (),
    dims: tuple[str, ...] = (),
    save_outputs: str | None = None,
) -> int:
    if no_values and tile_values:
        raise BadInput("--tile-values computes values, so it cannot go with --no-values")
    headless = headless or not (sys.stdout.isatty() and sys.stdin.isatty())
    request = Request(
        script=script,
        args=list(script_args),
        output=output or f"{Path(script).stem}.kprof",
        device="npu" if device is None else device,
        overrides=dict(map(_setting, settings)),
        values="none" if no_values else "tiles" if tile_values else "whole",
        check=check,
        keeping=_keeping(detail, detail_kernels, detail_regions, max_trace_size),
        progress=headless and sys.stderr.isatty(),
        breakpoints=list(dict.fromkeys(map(_breakpoint, breaks))),
        debugged=not headless,
        inputs=model_flags.inputs(inputs),
        dims=model_flags.dims(dims),
        save_outputs=save_outputs,
    )
    check_files(request, perfetto)
    model_flags.check(request)
    if not request.format and (problem := syntax_error(script)):
        click.echo(problem, err=True, nl=False)
        return 1
    with Claim(Path(request.output), "run"):  # so that the summary is of this run
        with _restorable(Path(request.output)) as restore:
            status = _headless(request) if headless else _debugged(request)
            if request.format and status == REFUSED:
                restore()
                return REFUSED
        return _conclude(request, status, perfetto)


@contextlib.contextmanager
def _restorable(path: Path) -> Iterator[Callable[[], None]]:
    """A way to put back what is at `path` now. A new trace takes its name, and leaves the open file as it was."""
    with contextlib.ExitStack() as stack:
        earlier = None
        with contextlib.suppress(OSError):
            earlier = stack.enter_context(path.open("rb")) if path.is_file() else None

        def restore() -> None:
            if earlier is None:
                return path.unlink(missing_ok=True)
            with path.open("wb") as file:
                return shutil.copyfileobj(earlier, file)

        yield restore


def _headless(request: Request) -> int:
    from kprof.session.parent import Script

    with Script(request, detached=False) as running:
        return running.wait()


def _debugged(request: Request) -> int | None:
    from kprof.session.live import LiveScript
    from kprof.session.rerun import Rerun
    from kprof.trace.breakpoints import parse

    path = Path(request.output)
    with LiveScript(request) as running:
        from kprof.tui.app import run_app  # while the script starts

        rerun = Rerun(path)
        try:
            run_app(path, running, rerun, list(map(parse, request.breakpoints)))
        finally:
            status = running.poll()
            rerun.stop()
            running.stop()
            running.replay_output()
    return status


def _breakpoint(spec: str) -> str:
    from kprof.trace.breakpoints import parse

    try:
        return str(parse(spec))
    except ValueError as error:
        raise BadInput(f"--break: {error}") from None


def _keeping(level: str | None, kernels: tuple[str, ...], regions: tuple[str, ...], size: str | None) -> Choice:
    try:
        return Choice(level, tuple(dict.fromkeys(kernels)), tuple(dict.fromkeys(regions)), _size_bytes(size))
    except ValueError as error:
        raise BadInput(str(error)) from None


def _size_bytes(size: str | None) -> int | None:
    if size is None:
        return None
    from kprof.engine.sim.units import parse_bytes

    try:
        return parse_bytes(size)
    except ValueError as error:
        raise BadInput(f"--max-trace-size: {error}") from None


def _setting(setting: str) -> tuple[str, str]:
    key, equals, value = setting.partition("=")
    if not equals:
        raise BadInput(f"--set takes KEY=VALUE, as in pe.scratchpad=512KiB, not {setting!r}")
    return key.strip(), value.strip()


def check_files(request: Request, perfetto: str | None = None, role: str = "the trace") -> None:
    """Refuse what can be known to be wrong before an earlier output is replaced. `role` is what that output is."""
    script, kind = Path(request.script), "model" if request.format else "script"
    if os.path.isdir(script):
        raise BadInput(f"{script} is a folder; give a Python script or a model file")
    if not os.path.isfile(script):
        raise BadInput(f"there is no {kind} {script}")
    if not os.access(script, os.R_OK):
        raise BadInput(f"cannot read {script}: permission denied")
    if script.suffix == ".kprof":
        raise BadInput(f"{script} is a trace; open it with `kprof view {shlex.quote(str(script))}`")
    if script.suffix not in (".py", "") and not request.format:
        raise BadInput(
            f"cannot run {script}: kprof runs Python scripts (.py), ONNX files (.onnx) and PyTorch exports (.pt2)"
        )
    inputs = [*request.inputs.values(), *filter(os.path.isfile, request.args)]
    taken = {_identity(path): "an input" for path in inputs}
    taken[_identity(request.script)] = f"the {kind}"
    if os.path.isfile(request.device):
        taken[_identity(request.device)] = "the device file"
    for path, use in ((request.output, role), (perfetto, "the export"), (request.save_outputs, "the outputs")):
        if path is not None and (other := taken.setdefault(_identity(path), use)) != use:
            raise BadInput(f"{path} cannot be both {other} and {use}")
    if perfetto is not None:
        from kprof.trace.export import check_target

        check_target(Path(perfetto))


def _identity(path: str) -> object:
    """Equal for all the names of one file, hard links included."""
    try:
        found = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return found.st_dev, found.st_ino


def syntax_error(script: str) -> str:
    """A script that cannot start should not cost the trace of its last run."""
    try:
        with warnings.catch_warnings(action="ignore"):  # the run itself gives those
            compile(Path(script).read_bytes(), os.path.abspath(script), "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        return "".join(traceback.format_exception_only(error))
    return ""


def _conclude(request: Request, status: int | None, perfetto: str | None) -> int:
    """Print the summary. `status` is the script's, or `None` if the user quit while it ran."""
    from kprof.trace.reader import Trace
    from kprof.trace.summary import summary
    from kprof.trace.text import counted, printable

    path = Path(request.output)
    if status is not None and status < 0:
        click.echo(f"kprof: the script was killed by a signal: {signal.strsignal(-status)}", err=True)
        if status == -signal.SIGSEGV:
            click.echo("PYTHONFAULTHANDLER=1 shows where. For C++ that reads tensors, see docs/pytorch.md.", err=True)
    with Trace(path) as trace:
        click.echo(f"kprof: {summary(trace)}")
        for spec in [] if request.debugged else request.breakpoints:
            hits = trace.scalar("SELECT count(*) FROM stops WHERE reason = ?", f"breakpoint {spec}")
            click.echo(printable(f"  break    {spec}: {counted(hits, 'hit') if hits else _never(spec)}"))
        click.echo(f"  trace    {path}  (kprof view {shlex.quote(str(path))})")
        if request.save_outputs and trace.complete:
            click.echo(f"  outputs  {request.save_outputs}")
        if perfetto is not None:
            from kprof.trace.export import export

            export(trace, Path(perfetto))
            click.echo(f"  export   {perfetto}  (open it at ui.perfetto.dev)")
        failed = status is not None and (status != 0 or not trace.complete)
        return int(failed or any(finding.severity == "error" for finding in trace.findings))


def _never(spec: str) -> str:
    from kprof.trace.breakpoints import parse

    if parse(spec).kind == "line":
        return "never hit: no kernel or command comes from that line; breakpoint() stops plain Python"
    return "never hit"
