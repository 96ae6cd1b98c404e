"""Where a test's trace and baseline lie."""

import hashlib
import os
import re
from pathlib import Path

import pytest

_LONGEST = 100  # characters of a name, well within any file system's limit


def trace_path(item: pytest.Item) -> Path:
    config = item.config
    given = config.getoption("kprof_traces")
    folder = config.invocation_params.dir / given if given else config.rootpath / config.getini("kprof_traces")
    return Path(folder, f"{_file_name(f'{item.path.stem}.{_test_name(item)}', f'{item.path} {item.nodeid}')}.kprof")


def baseline_path(item: pytest.Item, baseline: bool | str) -> Path:
    """It depends on neither the rootdir nor the working directory."""
    if isinstance(baseline, str):
        return item.path.parent / baseline
    name = _test_name(item)
    plain = re.fullmatch(f"[a-z0-9_]{{1,{_LONGEST}}}", name)  # no capitals, which some file systems do not tell apart
    return item.path.parent / "baselines" / item.path.stem / f"{name if plain else _file_name(name, name)}.json"


def shown(path: Path, config: pytest.Config) -> str:
    """As it would be typed where pytest was started."""
    start = config.invocation_params.dir
    return os.path.relpath(path, start) if path.is_relative_to(start) else str(path)


def _test_name(item: pytest.Item) -> str:
    return ".".join(node.name for node in item.listchain() if node is item or isinstance(node, pytest.Class))


def _file_name(name: str, identity: str) -> str:
    """Safe in a shell and in an artifact. The digest keeps apart the names that lose what made them differ."""
    safe = re.sub(r"[^A-Za-z0-9_.]+", "-", name)[:_LONGEST].strip("-.")
    return f"{safe}-{hashlib.sha256(identity.encode(errors='backslashreplace')).hexdigest()[:8]}"
