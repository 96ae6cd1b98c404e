"""ONNX files: their weights, inside them or beside them, and what is wrong with bad ones."""

import tracemalloc

import numpy as np
import onnx
import pytest

from kprof.engine.frontends.model import ModelError
from kprof.engine.frontends.onnx.loading import load

WEIGHT = np.random.default_rng(0).standard_normal((512, 2048)).astype(np.float32)
X = np.ones((2, 512), np.float32)


@pytest.fixture
def save(tmp_path, parse):
    """Writes `model/model.onnx`. With a location, the weight is said to be there, and is put in `data`."""

    def saved(location=None, data="model/weights.bin"):
        model = parse("(float[batch, ?] x) => (y) { y = MatMul(x, w) }")
        weight, path = onnx.numpy_helper.from_array(WEIGHT, "w"), tmp_path / "model" / "model.onnx"
        path.parent.mkdir()
        if location:
            (tmp_path / data).write_bytes(b"pad" + weight.raw_data)
            onnx.external_data_helper.set_external_data(weight, location, offset=3)
            weight.ClearField("raw_data")
        model.graph.initializer.append(weight)
        path.write_bytes(model.SerializeToString())
        return path

    return saved


@pytest.mark.parametrize("location", [None, "weights.bin"])
def test_a_file_runs_with_its_weights_inside_or_beside_it(save, location):
    model = load(save(location))
    assert list(map(str, model.inputs)) == ["x: f32[batch, x.1]"]
    np.testing.assert_allclose(model.run({"x": X})["y"], X @ WEIGHT, atol=1e-3)


@pytest.mark.parametrize("location", [None, "weights.bin"])
def test_a_run_without_values_brings_no_weight_into_memory(capture, save, location):
    model = load(save(location))
    with capture(values=False):
        model.run({"x": X[:1]})  # whatever is imported or set up on first use
    with capture(values=False) as run:
        tracemalloc.start()
        outputs = model.run({"x": X})
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert (outputs, run.trace.kernel_count) == ({"y": None}, 1)
    assert peak < WEIGHT.nbytes / 2


@pytest.mark.parametrize("way", ["absolute", "parent", "link", "linked folder"])
def test_data_outside_the_models_folder_is_refused(save, tmp_path, way):
    outside = tmp_path / "outside.bin"
    locations = {
        "absolute": str(outside),
        "parent": "../outside.bin",
        "link": "link",
        "linked folder": "up/outside.bin",
    }
    path = save(locations[way], outside.name)
    (path.parent / "link").symlink_to(outside)
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(ModelError, match="outside the model's folder is refused"):
        load(path)


def test_a_model_and_its_data_may_both_be_links_into_one_folder(save, tmp_path):
    real = save("weights.bin").parent
    for name in ("model.onnx", "weights.bin"):
        (tmp_path / "links").mkdir(exist_ok=True)
        (tmp_path / "links" / name).symlink_to(real / name)
    np.testing.assert_allclose(load(tmp_path / "links/model.onnx").run({"x": X})["y"], X @ WEIGHT, atol=1e-3)


def test_external_data_that_is_cut_off_or_missing_is_named(save):
    path = save("weights.bin")
    (path.parent / "weights.bin").write_bytes(b"short")
    with pytest.raises(ModelError, match=r"'w' has external data in 'weights\.bin', which is cut off"):
        load(path)
    (path.parent / "weights.bin").unlink()
    with pytest.raises(ModelError, match="there is no such file"):
        load(path)


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[: len(data) // 2], "is cut off, or is not an ONNX model"),
        (lambda data: data[:2], "it holds no graph"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_a_spoilt_file_names_the_cause(save, spoil, message):
    path = save()
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ModelError, match=message):
        load(path)


def test_a_file_with_a_changed_byte_runs_or_is_refused_and_nothing_else(tmp_path, parse):
    text = """(float[2, 3] x) => (y) <int64[1] k = {1}> {
        ["/a/T"] t = Transpose<perm=[1, 0]>(x) c = Constant<value=float[2] {1, 2}>()
        p = Mul(t, c) y = ReduceSum(p, k) }"""
    data, path, random = parse(text).SerializeToString(), tmp_path / "model.onnx", np.random.default_rng(0)
    refused = 0
    for at in range(len(data)):
        path.write_bytes(data[:at] + bytes([data[at] ^ 1 << random.integers(8)]) + data[at + 1 :])
        try:
            model = load(path)
            model.run({each.name: X[:, :3] for each in model.inputs})
        except ModelError:
            refused += 1
    assert len(data) / 2 < refused < len(data)
