"""Runs each file of TritonBench-G unchanged under kprof, and gives a cause for each that does not run.

The files are data/TritonBench_G_v1 of github.com/thunlp/TritonBench (Apache-2.0). PyTorch is imported once, and each
file gets a fork. With --interpreter, Triton's own interpreter runs them too, and every launch's tensors are compared.
"""

import argparse
import contextlib
import json
import os
import pickle
import random
import resource
import runpy
import signal
import sys
import tempfile
import tomllib
import traceback
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import tritonbench_peer as peer

import kprof
from kprof.session.recording import Recording

TARGET = 165
FINDINGS = tomllib.loads(Path(__file__).with_name("tritonbench.toml").read_text(encoding="utf-8"))


def forked(work: Callable[[], None], seconds: int, verbose: bool) -> dict:
    """How `work` ended in a process of its own: an outcome, its cause, and the CPU seconds."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        sys.stdout.flush()
        if not (child := os.fork()):
            try:
                os.chdir(folder)
                resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 1))
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                for stream in () if verbose else (1, 2):
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
                report.write_text(json.dumps(attempted(work)))
                sys.stdout.flush()
            finally:
                os._exit(0)
        _, status, usage = os.wait4(child, 0)
        if not os.WIFSIGNALED(status):
            outcome, cause = json.loads(report.read_text())
        elif os.WTERMSIG(status) == signal.SIGXCPU:
            outcome, cause = "too slow", f"it needs more than {seconds} s of CPU"
        else:
            outcome, cause = "crashed", signal.Signals(os.WTERMSIG(status)).name
    return {"outcome": outcome, "cause": cause, "seconds": round(usage.ru_utime + usage.ru_stime, 2)}


def attempted(work: Callable[[], None]) -> tuple[str, str]:
    try:
        work()
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        outcome = "out of bounds" if isinstance(error, kprof.OutOfBounds) else "failed"
        return outcome, f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    return "runs", ""


def run_file(path: Path) -> None:
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    sys.argv = [str(path)]
    runpy.run_path(str(path), run_name="__main__")


def on_kprof(path: Path, launches: Path | None) -> None:
    """As under `kprof run`, with a trace. The tensors of each launch are kept in `launches`, if that is given."""
    seen: list[peer.Launched] = []
    try:
        with Recording(Path("run.kprof"), "npu", {}, "whole", str(path)).active(until_exit=True):
            import triton

            with peer.watching(triton.JITFunction, seen if launches else None):
                run_file(path)
        for finding in kprof.Trace("run.kprof").findings:  # a file may catch the error, and go on
            raise kprof.KprofError(f"the run has a finding: {finding.message}")
    finally:
        if launches:
            launches.write_bytes(pickle.dumps(seen))


def on_interpreter(path: Path, folder: Path, ours: Path, theirs: Path) -> None:
    seen: list[peer.Launched] = []
    with peer.interpreting(folder, pickle.loads(ours.read_bytes()) if ours.exists() else [], seen):
        run_file(path)
    theirs.write_bytes(pickle.dumps(seen))


def measured(path: Path, options: argparse.Namespace) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours"), Path(folder, "theirs")
        kept = ours if options.interpreter else None
        result = forked(lambda: on_kprof(path, kept), options.seconds, options.verbose)
        if options.interpreter and result["outcome"] == "runs":
            real = options.interpreter.resolve()
            result["peer"] = forked(lambda: on_interpreter(path, real, ours, theirs), options.seconds, options.verbose)
            if result["peer"]["outcome"] == "runs":
                result["difference"] = peer.difference(*(pickle.loads(each.read_bytes()) for each in (ours, theirs)))
    return result


def verdict(name: str, result: dict) -> str:
    """An access counts as confirmed only if it is the one that was read: the same line and argument."""
    finding = FINDINGS["out_of_bounds"].get(name)
    if result["outcome"] == "out of bounds":
        is_read = finding and f"{name}.py:{finding['line']} touches {finding['argument']}[" in result["cause"]
        return f"out of bounds, {'confirmed' if is_read else 'not confirmed'}"
    return result["outcome"]


def counts(name: str, result: dict) -> bool:
    return verdict(name, result) in ("runs", "out of bounds, confirmed")


def agreement(name: str, result: dict) -> str:
    if "difference" not in result:
        return "the interpreter does not run it"
    if not result["difference"]:
        return "agrees"
    return f"differs, {'explained' if name in FINDINGS['differences'] else 'not explained'}"


def show(name: str, result: dict) -> None:
    print(f"{name:40} {result['seconds']:6.1f} s  {verdict(name, result)}  {result['cause']}".rstrip())
    if "peer" in result:
        details = result["peer"]["cause"][:160], result.get("difference"), FINDINGS["differences"].get(name)
        print(f"{'':50} {'; '.join([agreement(name, result), *filter(None, details[: 2 + bool(details[1])])])}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="only these files")
    parser.add_argument("--seconds", type=int, default=60, help="of CPU, for each file (default: %(default)s)")
    parser.add_argument("--interpreter", type=Path, metavar="PATH", help="a folder that has the real `triton` package")
    parser.add_argument("--results", type=Path, metavar="FILE", help="JSON that keeps the results from run to run")
    parser.add_argument("--failed", action="store_true", help="pass over the files that count in --results")
    parser.add_argument("--verbose", action="store_true", help="show the files' output and tracebacks")
    options = parser.parse_intermixed_args()
    files = {path.stem: path.resolve() for path in sorted(options.folder.glob("*.py"))}
    chosen = [Path(name).stem for name in options.names] or list(files)
    if not files or set(chosen) - set(files):
        parser.error(f"{options.folder} has no {', '.join(sorted(set(chosen) - set(files))) or 'Python files'}")
    if options.interpreter and not (options.interpreter / "triton").is_dir():
        parser.error(f"{options.interpreter} has no package named triton")
    if options.failed and not options.results:
        parser.error("--failed needs --results")
    results = json.loads(options.results.read_text()) if options.results and options.results.exists() else {}

    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    with tempfile.TemporaryDirectory() as folder, kprof.capture(Path(folder, "warm.kprof")):
        import triton  # noqa: F401

        (torch.ones(4, 4, device="cuda") + 1).sum().item()  # what every fork would load
    for name in chosen:
        if not (options.failed and name in results and counts(name, results[name])):
            results[name] = measured(files[name], options)
            show(name, results[name])
            if options.results:
                options.results.write_text(json.dumps(results, indent=1))

    total = sum(counts(*item) for item in results.items())
    tallies = [Counter(verdict(*item) for item in results.items())]
    tallies.append(Counter(agreement(name, result) for name, result in results.items() if "peer" in result))
    for tally in filter(None, tallies):
        print("; ".join(f"{kind}: {count}" for kind, count in tally.most_common()))
    print(f"{total} of {len(results)} count, in {sum(each['seconds'] for each in results.values()):.0f} s of CPU")
    return int(total < min(TARGET, len(results)) or tallies[1]["differs, not explained"] > 0)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        sys.exit(main())
    sys.exit(130)
