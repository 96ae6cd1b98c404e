"""Reading a .pt2 file.

`torch.export.load` would unpickle, and fails on an export made on a GPU, or one whose arguments or results are of
classes that this process has not imported. So the archive is read here, and only its graph is left to PyTorch.
"""

import io
import json
import operator
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch._export.serde import schema, serialize

from kprof.engine.frontends.model import ModelError

_TREE = dict[str, Any]  # a node of the JSON in which PyTorch describes nested arguments
_LEAF: _TREE = {"type": None, "context": None, "children_spec": []}


@dataclass(frozen=True)
class Archive:
    program: Any  # an ExportedProgram
    examples: list[Any]  # one for each of the user's inputs, or none at all
    output_names: list[str]


def read_archive(path: Path) -> Archive:
    try:
        with zipfile.ZipFile(path) as file:
            if min((member.header_offset for member in file.infolist()), default=0):  # the examples are a zip too
                raise zipfile.BadZipFile("its directory is missing")
            return _read(path, file)
    except ModelError:
        raise
    except zipfile.BadZipFile as error:
        problem = f"it is cut off, damaged or no zip archive ({error})"
    except Exception as error:  # PyTorch raises every kind of error for a graph that it cannot rebuild
        while error.__cause__:
            error = error.__cause__  # type: ignore[assignment]
        problem = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"
    raise ModelError(f"{path} is not a valid .pt2 export: {problem}. Write one with torch.export.save")


def _read(path: Path, file: zipfile.ZipFile) -> Archive:
    members = {name.partition("/")[2]: name for name in file.namelist()}  # all are in one folder, of any name
    models = [name.removeprefix("models/").removesuffix(".json") for name in members if name.startswith("models/")]
    if not models:
        raise ModelError(f"{path} holds no exported program: {_what_else(file.namelist())}")
    if "model" not in models and len(models) > 1:
        raise ModelError(f"{path} holds several programs ({', '.join(models)}); save one with torch.export.save")
    model = "model" if "model" in models else models[0]

    def tensors(kind: str) -> dict[str, Any]:
        listing = members.get(f"data/{kind}/{model}_{kind}_config.json")
        if listing is None:
            raise ModelError(f"{path} has no list of its {kind}; if an older PyTorch made it, export it again")
        entries = json.loads(file.read(listing))["config"]
        if pickled := [name for name, entry in entries.items() if entry["use_pickle"]]:
            raise ModelError(f"{path} keeps {', '.join(pickled[:5])} as pickled objects, and kprof loads only tensors")
        payloads = dict.fromkeys(entry["path_name"] for entry in entries.values())  # tied weights share one
        data = {name: _bytes(file, members[f"data/{kind}/{name}"]) for name in payloads}
        return {name: _tensor(entry, data[entry["path_name"]]) for name, entry in entries.items()}

    description = json.loads(file.read(members[f"models/{model}.json"]), object_hook=_off_the_gpu)
    _check_ops(path, description)
    calls = [entry["signature"] for entry in description["graph_module"]["module_call_graph"] if entry["signature"]]
    fields = description["graph_module"].get("treespec_namedtuple_fields", {})
    names = list(_leaf_names(json.loads(calls[0]["out_spec"])[1], "", fields))
    for call in calls:
        call["in_spec"], call["out_spec"] = _plain(call["in_spec"]), _plain(call["out_spec"])
    program = serialize.ExportedProgramDeserializer().deserialize(
        serialize._dict_to_dataclass(schema.ExportedProgram, description), tensors("weights"), tensors("constants")
    )
    stored = members.get(f"data/sample_inputs/{model}.pt")
    return Archive(program, _examples(file.read(stored)) if stored else [], names)


def _what_else(names: list[str]) -> str:
    if any("aotinductor" in name for name in names):
        return "it is compiled by AOTInductor. Save the program itself with torch.export.save"
    if any(name.endswith("data.pkl") for name in names):
        return "it is from torch.save or TorchScript. Use torch.export.save, or load it in a script"
    if "serialized_exported_program.json" in names:
        return "it is in the format of PyTorch 2.7 or earlier. Export it again"
    return "write one with torch.export.save"


def _off_the_gpu(entry: dict[str, Any]) -> dict[str, Any]:
    return {"type": "cpu", "index": None} if entry.keys() == {"type", "index"} and entry["type"] != "meta" else entry


def _bytes(file: zipfile.ZipFile, name: str) -> Any:
    data = file.read(name)
    return torch.frombuffer(bytearray(data), dtype=torch.uint8).clone() if data else None


def _tensor(entry: dict[str, Any], data: Any) -> Any:
    meta = entry["tensor_meta"]
    dtype, offset = serialize.deserialize_scalar_type(meta["dtype"]), meta["storage_offset"]["as_int"]
    sizes, strides = ([each["as_int"] for each in meta[key]] for key in ("sizes", "strides"))
    if data is not None:
        tensor = data.view(dtype).as_strided(sizes, strides, offset)
    else:  # it is empty, or the model was exported without its weights
        tensor = torch.empty_strided(
            sizes, strides, dtype=dtype, device=meta["device"]["type"] if 0 in sizes else "meta"
        )
    return torch.nn.Parameter(tensor, requires_grad=False) if entry["is_param"] else tensor


def _check_ops(path: Path, description: Any) -> None:
    """Name at once all the ops that some library would have had to register."""
    unknown = []
    for target in dict.fromkeys(_targets(description)):
        try:
            if target.startswith("torch.ops."):
                operator.attrgetter(target.removeprefix("torch."))(torch)
        except AttributeError:
            unknown.append(target.removeprefix("torch.ops."))
    if unknown:
        raise ModelError(
            f"{path} uses ops that PyTorch does not have: {', '.join(unknown)}. "
            "Run it from a script that imports their library, and then calls torch.export.load"
        )


def _targets(part: Any) -> Iterator[str]:
    if isinstance(part, dict) and "target" in part:
        yield part["target"]
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from _targets(inner)


def _examples(data: bytes) -> list[Any]:
    """Examples are optional, so those that would need a full unpickling are done without."""
    try:
        return list(torch.utils._pytree.tree_leaves(torch.load(io.BytesIO(data), "cpu", weights_only=True)))
    except Exception:
        return []


def _plain(text: str) -> str:
    """The same nesting, made of tuples."""

    def tuples(tree: _TREE) -> _TREE:
        children = list(map(tuples, tree["children_spec"]))
        return {"type": "builtins.tuple", "context": "null", "children_spec": children} if tree["type"] else _LEAF

    version, tree = json.loads(text)
    return json.dumps([version, tuples(tree)])


def _leaf_names(tree: _TREE, name: str, fields: dict[str, Any]) -> Iterator[str]:
    """A result is called by its keys and positions, such as `logits`, `hidden.2` or `output.0`."""
    if not tree["type"]:
        yield name or "output"
        return
    children = tree["children_spec"]
    keys = _keys(tree["context"], len(children), fields)
    for at, child in enumerate(children):
        inner = f"{name or 'output'}.{at}" if keys is None else f"{name}.{keys[at]}" if name else str(keys[at])
        yield from _leaf_names(child, inner, fields)


def _keys(context: Any, count: int, fields: dict[str, Any]) -> list[Any] | None:
    """Each kind of container has a context of its own form. Those of dicts, dataclasses and named tuples give keys."""
    if isinstance(context, str) and context in fields:
        return list(fields[context]["field_names"])
    try:
        keys = json.loads(context)
    except (TypeError, ValueError):
        return None
    if isinstance(keys, list) and keys and isinstance(keys[0], list):  # a dataclass: its fields, then those left out
        keys = keys[0]
    return keys if isinstance(keys, list) and len(keys) == len(set(map(str, keys))) == count else None
