"""Fuzz one target with atheris: `python fuzz/run.py TARGET [libFuzzer's options, such as -max_total_time=60]`.

A target takes bytes, and raises if kprof does wrong with them. The name of a `crash-...` file in place of the options
runs that input again. tests/test_fuzz.py gives the same targets seeded bytes, without atheris.
"""

import random
import sys
import tempfile
from pathlib import Path

import atheris

# libFuzzer takes the last of each, so the user's own come after these.
OPTIONS = ["-max_len=96", "-len_control=0", "-timeout=30", "-rss_limit_mb=2000", "-print_final_stats=1"]


def main() -> None:
    with atheris.instrument_imports(include=["kprof"], enable_loader_override=False):
        from targets import TARGETS
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"{__doc__}\nThe targets: {', '.join(TARGETS)}")
    folder = Path(__file__).parents[1] / "build" / "fuzz"  # libFuzzer leaves without cleaning up
    folder.mkdir(parents=True, exist_ok=True)
    target = TARGETS[sys.argv[1]](Path(tempfile.mkdtemp(dir=folder)))
    corpus = folder / sys.argv[1]  # kept for the next campaign
    corpus.mkdir(exist_ok=True)
    for seed in range(16):
        (corpus / f"seed{seed}").write_bytes(random.Random(-1 - seed * 1009).randbytes(64))
    given = sys.argv[2:] + [str(corpus)] * all(word.startswith("-") for word in sys.argv[2:])
    atheris.Setup([sys.argv[0], *OPTIONS, f"-artifact_prefix={folder}/", *given], lambda data: target(data))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
