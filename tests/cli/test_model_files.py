import io
import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import kprof
from kprof.cli import main, model_flags
from kprof.session.rerun import Rerun

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def files(tmp_path):
    """`file = x + y`, which is a keyword of numpy.savez, and `/a b:0 = -x`."""

    def declare(name, *shape):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    nodes = [helper.make_node("Add", ["x", "y"], ["file"], "sum"), helper.make_node("Neg", ["x"], ["/a b:0"])]
    inputs = [declare("x", "rows", 3), declare("y", "others", 3)]
    graph = helper.make_graph(nodes, "g", inputs, [declare("file", "rows", 3), declare("/a b:0", "rows", 3)])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", X)


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """The command in this process, which saves starting one of its two."""

    def run(*args):
        monkeypatch.chdir(tmp_path)
        with pytest.raises(SystemExit) as leaving:
            main(args)
        return subprocess.CompletedProcess(args, leaving.value.code, *capfd.readouterr())

    return run


def test_a_model_runs_on_given_and_generated_inputs_and_can_be_run_again(cli, tmp_path):
    done = cli("run", "model.onnx", "--input", "x=x.npy", "--dim", "others=1", "--save-outputs", "out.npz")
    assert (done.returncode, done.stderr) == (0, "")
    assert "file: f32[2, 3]" in done.stdout and "generated from seed 0 (see --input): y: f32[1, 3]" in done.stdout
    with np.load(tmp_path / "out.npz") as saved:
        assert list(saved) == ["file", "/a b:0"] and saved["/a b:0"].tolist() == (-X).tolist()
        y = saved["file"] - X
    assert y.all() and np.allclose(y[0], y[1], atol=1e-6)

    with kprof.open(tmp_path / "model.kprof") as trace:
        last = trace.kernel(trace.kernel_count)
    rerun = Rerun(tmp_path / "model.kprof")
    try:
        assert rerun.command.endswith("--input=x=x.npy --dim=others=1")
        again, difference = rerun.run_to(last.end_ps, last.id)
        assert again.paused and not difference
    finally:
        rerun.stop()


def test_an_input_and_its_file_may_both_have_an_equals_sign_in_their_names(tmp_path):
    (path := tmp_path / "lr=1.npy").touch()
    assert model_flags.inputs([f"a=b={path}", "c=d=absent"]) == {"a=b": str(path), "c": "d=absent"}


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("model.onnx", ["rows, others are unbound", "\n  x: f32[rows, 3]\n"]),
        ("model.onnx --dim rows=2 --dim others=5", ["y: f32[others, 3]"]),  # which shows only as it runs
        ("cut.onnx", ["cut.onnx"]),
        ("absent.pt2", ["there is no model absent.pt2"]),
        ("model.onnx --input x=objects.npy", ["objects.npy", "no pickle"]),
        ("model.onnx --input x=cut.npy", ["cut.npy", "cut off"]),
        ("model.onnx --input x=model.onnx", ["not a .npy file"]),
        ("model.onnx --input x.npy", ["NAME=FILE.npy"]),
        ("model.onnx --dim rows=-1", ["NAME=N"]),
        ("model.onnx --dim rows=1 --dim rows=2", ["rows twice"]),
        ("model.onnx --no-values", ["cannot go with --no-values"]),
        ("model.onnx --input x=out.npz", ["both an input and the outputs"]),
        ("model.onnx -- more", ["takes no arguments"]),
        ("model.py", ["--save-outputs is for .onnx and .pt2 files"]),
    ],
)
def test_a_refused_run_names_its_cause_and_loses_nothing(cli, tmp_path, args, words):
    contents = {"model.kprof": b"an earlier trace", "out.npz": b"earlier outputs", "model.py": b""}
    contents |= {"cut.npy": npy(X)[:-4], "objects.npy": npy(np.array([{}]))}
    contents["cut.onnx"] = (tmp_path / "model.onnx").read_bytes()[:40]
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = cli("run", "--save-outputs", "out.npz", *args.split())
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert [each for each in words if each not in done.stderr] == []
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("target", "extra", "status"), [("model.onnx", "onnx", 2), ("model.pt2", "torch", 2), ("model.py", "torch", 1)]
)
def test_a_missing_extra_names_the_install_command(cli, tmp_path, monkeypatch, target, extra, status):
    (tmp_path / "model.pt2").touch()
    (tmp_path / "model.py").write_text("import torch.nn")
    (tmp_path / "path").mkdir()
    (tmp_path / "path" / f"{extra}.py").write_text(f"raise ModuleNotFoundError('No module', name={extra!r})")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "path"))
    done = cli("run", target)
    assert done.returncode == status and f"pip install '.[{extra}]'" in done.stderr
