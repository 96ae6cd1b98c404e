"""The user's files that a point depends on: which they are, and whether they have changed."""

import ast
import contextlib
import functools
import glob
import hashlib
import mmap
import os
import re
import stat
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from kprof.engine.sim.device import bundled_names
from kprof.session.request import Request
from kprof.sweep import SweepError

_CODE = (".py", ".so")
_MOST_PACKAGE_DATA_BYTES = 1 << 18  # a configuration or a template, and not weights
_ENVIRONMENTS = ("pyvenv.cfg", "conda-meta")
_IMPORTERS = {"import_module", "__import__", "spec_from_file_location", "run_module", "run_path", "iter_modules"}
# The entry of an ONNX tensor's `external_data` that names its file, as protobuf writes it.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x1f])")


def fingerprint(path: str) -> str:
    """Of a file's content. Empty if there is no such file to read."""
    try:
        found = os.stat(path)
        return _digest(path, found.st_size, found.st_ctime_ns) if stat.S_ISREG(found.st_mode) else ""
    except (OSError, ValueError):
        return ""


@functools.cache
def _digest(path: str, _size_bytes: int, _changed_ns: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


def shared(request: Request, includes: Sequence[str], own: Iterable[Path]) -> list[str]:
    """What every point needs: the target, its modules or its weights, and `includes`. The sweep writes `own`."""
    if request.format:
        found = [Path(request.script), *_external_data(Path(request.script))]
    else:
        found = list(_modules(Path(request.script).resolve()))
    for pattern in includes:
        if not (matches := [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)):
            raise SweepError(f"--include {pattern}: there is no such file or folder")
        for match in map(Path, matches):
            found += _tree(match) if match.is_dir() else [match]
    left_out = list(map(os.path.abspath, own))
    paths = sorted(set(map(os.path.abspath, found)))
    return [path for path in paths if not any(Path(path).is_relative_to(each) for each in left_out)]


def particular(request: Request) -> list[str]:
    """The device file and the inputs of one point."""
    device = [] if request.device in bundled_names() else [request.device]
    return [os.path.abspath(path) for path in (*device, *request.inputs.values())]


def named_by(args: Sequence[str], folder: str = ".") -> dict[str, str]:
    """The file that each argument names, as in `data.npy` or `--data=data.npy`, where it names one."""
    names = ((word, name) for word in args for name in (word.partition("=")[2], word))
    return {word: name for word, name in names if os.path.isfile(os.path.join(folder, name))}


def _modules(script: Path) -> Iterator[Path]:
    """The script, and the modules and packages beside it that its imports can reach."""
    folder = script.parent
    pending, seen = [script], {script}
    while pending:
        yield (path := pending.pop())
        imported, quoted = _names(path) if path == script or path.suffix == ".py" else (set(), set())
        if imported & _IMPORTERS:  # it computes what to import, which may then be any of them
            imported |= quoted | {each.name.partition(".")[0] for each in _entries(folder) if _is_module(each)}
        for name in sorted(imported):
            fresh = [each for each in _module(folder, name) if each not in seen]
            seen.update(fresh)
            pending += fresh


def _names(path: Path) -> tuple[set[str], set[str]]:
    """What a file imports, with the importing functions that it uses; and the words that begin its strings."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(path.read_bytes())))
    except (OSError, SyntaxError, ValueError, RecursionError):  # the run will say so, if it gets there
        return set(), set()
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    used = {getattr(node, "attr", None) or getattr(node, "id", "") for node in nodes}
    strings = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    quoted = {each.partition(".")[0] for each in strings if len(each) < 200}
    return {name.partition(".")[0] for name in imported} | (used & _IMPORTERS), quoted


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _is_module(path: Path) -> bool:
    return path.suffix in _CODE or os.path.isfile(path / "__init__.py")


@functools.cache
def _is_own_package(folder: Path) -> bool:
    return folder.resolve() == Path(__file__).resolve().parent.parent


def _module(folder: Path, name: str) -> list[Path]:
    """The files of a module or a package. A folder with no `__init__.py` may be anything, so only its code counts."""
    if not name.isidentifier() or _is_own_package(folder / name):
        return []
    found = [each for each in (folder / f"{name}.py", *folder.glob(f"{name}.*so")) if os.path.isfile(each)]
    has_data = os.path.isfile(folder / name / "__init__.py")
    for path in _tree(folder / name):
        if path.suffix in _CODE or (has_data and path.stat().st_size <= _MOST_PACKAGE_DATA_BYTES):
            found.append(path)
    return found


def _tree(top: Path) -> Iterator[Path]:
    """The files under a folder, but for hidden ones, caches and virtual environments."""
    for folder, inner, names in os.walk(top, followlinks=True):
        here = Path(folder)
        loops = here.is_symlink() and here.parent.resolve().is_relative_to(here.resolve())
        if loops or any(mark in (*inner, *names) for mark in _ENVIRONMENTS):
            inner.clear()
            continue
        inner[:] = [name for name in inner if not name.startswith(".") and name != "__pycache__"]
        yield from (here / name for name in names if not name.startswith(".") and os.path.isfile(here / name))


def _external_data(model: Path) -> list[Path]:
    """Found without parsing the model, which would take the `onnx` extra and as much memory as its weights."""
    names = set()
    with (
        contextlib.suppress(OSError, ValueError),
        model.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        for end, length in [(match.end(), match[1]) for match in _LOCATION.finditer(data)]:
            size_bytes = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(length))
            names.add(Path(os.fsdecode(data[end : end + size_bytes])))
    # The front end refuses data outside the model's folder, and a model must not be able to have it sent.
    inside = (model.parent / name for name in names if not name.is_absolute() and ".." not in name.parts)
    homes = (model.parent.resolve(), model.resolve().parent)
    return [path for path in inside if os.path.isfile(path) and any(map(path.resolve().is_relative_to, homes))]
