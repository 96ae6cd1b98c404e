"""Make the screenshots from real runs of the bundled demos: `make screenshots`."""

import asyncio
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from kprof.trace.reader import Trace
from kprof.tui.app import KprofApp


@dataclass(frozen=True)
class Shot:
    file: str
    demo: str
    keys: tuple[str, ...]
    theme: str = "kprof-dark"
    size: tuple[int, int] = (132, 38)


SHOTS = [
    # The second block's MLP, reached by a step so that the marks show.
    Shot("step.svg", "transformer", (*"/h.1 gelu", "enter", "p", "n")),
    Shot("attention.svg", "attention", ("s", "s", "s")),
    Shot("pipeline.svg", "pipeline", ("n", "n"), theme="kprof-light"),
    Shot("parallel.svg", "parallel", (*"/all_reduce", "enter", "p", "n")),
]


async def picture(shot: Shot, path: Path) -> str:
    with Trace(path) as trace:
        app = KprofApp(trace)
        app.theme = shot.theme
        async with app.run_test(size=shot.size) as pilot:
            await pilot.press(*shot.keys)
            await pilot.pause()
            svg = app.export_screenshot(title=f"kprof demo {shot.demo}")
    # Without this, some renderers drop the spaces that begin a run of text.
    return svg.replace("<svg ", '<svg xml:space="preserve" ', 1)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for shot in SHOTS:
            command = [sys.executable, "-m", "kprof", "demo", shot.demo, "--headless"]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
            svg = asyncio.run(picture(shot, Path(folder, f"{shot.demo}.kprof")))
            Path(__file__).with_name(shot.file).write_text(svg, encoding="utf-8")
            print(shot.file)


if __name__ == "__main__":
    main()
