import tomllib

import numpy as np
import pytest

import kprof
from kprof import Queue, Signal, Tensor
from kprof.engine.core.errors import DeviceError
from kprof.engine.sim.device import device_text, load_device


def test_quantities_are_read_in_a_datasheets_units():
    device = load_device(
        "npu", {"pe.scratchpad": "0.5MiB", "hbm.bandwidth": "2 TB/s", "hbm.latency": "1.5 µs", "pes": "2"}
    )
    assert (device.pe.scratchpad, device.hbm.bandwidth, device.hbm.latency) == (524_288, 2 * 10**12, 1_500_000)
    assert device.pe_count == 8


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "my.toml").write_text(device_text("npu"), encoding, newline="\r\n")
    assert load_device(tmp_path / "my.toml") == load_device("npu")


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("pe.scratchpd", "1 MiB", r"unknown key pe.scratchpd \(did you mean pe.scratchpad\?\)"),
        ("hmb.latency", "1 ns", r"did you mean hbm.latency\?"),
        ("hbm.bandwidth", "800 GB", "hbm.bandwidth: '800 GB' needs a number and one of B/s"),
        ("pe.scratchpad", "1024", "pe.scratchpad: 1024 needs a number and one of B"),
        ("pe.scratchpad", "0 B", "must be from 1 B to"),
        ("hbm.latency", "-1 ns", "must be from 0 s to 1 s"),
        ("hbm.latency", "1e7 s", "must be from 0 s to 1 s"),
        ("cubes", "0", "cubes: input should be greater than 0"),
        ("scratchpad", "1 MiB", r"did you mean pe.scratchpad\?"),
        ("hbm", "1", "hbm is a section; set one of hbm.capacity"),
        ("pe.gemm.rows", "1e30", "pe.gemm.rows: input should be a valid integer"),
        ("pe.gemm.passes.32", "0", "pe.gemm.passes.32: input should be greater than 0"),
        ("pe.vector.lanes", "99999999999", "pe.vector.lanes: input should be less than or equal to 1048576"),
        ("chips", "2000", "chips × cubes is 8,000, and the limit is 4,096"),
        ("pes", "100000", "the limit is 65,536"),
    ],
)
def test_a_wrong_field_is_named_with_its_cause(key, value, words):
    with pytest.raises(DeviceError, match=words):
        load_device("npu", {key: value})


def test_a_misspelt_key_in_a_file_is_said_once_with_the_nearest(cli, script, tmp_path):
    (tmp_path / "my.toml").write_text(cli("devices", "npu").stdout.replace("scratchpad =", "scratchpd ="))
    done = cli("run", script("pass"), "--device", "my.toml")
    assert done.returncode == 2 and not (tmp_path / "model.kprof").exists()
    assert done.stderr == "Error: device my.toml: unknown key pe.scratchpd (did you mean pe.scratchpad?)\n"


def fields(table, prefix=""):
    for key, value in table.items():
        if isinstance(value, dict):
            yield from fields(value, f"{prefix}{key}.")
        elif key not in ("name", "description", "warps"):  # test_residency.py has programs that take warps
            yield f"{prefix}{key}", value


@kprof.kernel
def products(x, tl):
    for dtype in ("i8", "f16", "f32", "f64"):
        tile = tl.zeros((100, 100), dtype)
        tl.dot(tile, tile)
    tl.wait()
    tl.store(x, tl.exp(tl.load(x, (1000,), strides=(8,))))


def time_of_everything(path, overrides):
    """A little of each thing that a device has a figure for."""
    with kprof.capture(path, "npu-x4", overrides={"chips": 2, "cubes": 2, "pes": 1} | overrides, values=False) as run:
        x = Tensor(np.zeros((256, 256), np.float32))
        (x.shard(1) @ x.shard(0)).softmax().realize()
        spill = [Tensor.empty(3 << 28).realize() for _ in range(2)]  # a smaller HBM sends the second to another cube
        products[1](spill[1])
        kprof.synchronize()
        Queue("copy").copy(Tensor.empty((256, 256)), x).signal(Signal(), 1).submit()
        kprof.synchronize()
        for _ in range(4):
            x = (x[:2] + 1).realize()
    return run.trace.time_ns


@pytest.fixture(scope="module")
def unchanged(tmp_path_factory):
    return time_of_everything(tmp_path_factory.mktemp("device") / "run.kprof", {})


@pytest.mark.parametrize(("key", "value"), list(fields(tomllib.loads(device_text("npu-x4")))))
def test_every_field_moves_the_result(tmp_path, unchanged, key, value):
    if isinstance(value, str):
        number, unit = value.split()
        changed = f"{float(number) * (100 if unit.endswith('s') and '/' not in unit else 0.25)} {unit}"
    else:
        changed = 1 if key == "host.in_flight" else value * 3
    assert time_of_everything(tmp_path / "run.kprof", {key: changed}) != unchanged


def test_npu_x4_is_four_npus():
    one, four = load_device("npu"), load_device("npu-x4")
    assert one.model_copy(update={"chips": 4, "name": four.name, "description": four.description}) == four


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[hbm]\nlatency = {" + ".".join("a" * 2000) + " = 1}", "line 2 has more than 200 dots"),
        ("[hbm]\nlatency = " + "[" * 200 + "]" * 200, "hbm.latency: this needs a number"),
        (f'[hbm]\nlatency = "{"9" * 5000} s"', "hbm.latency: '9+[.]+9+ s' needs a number"),
        ("".join(f"key{at} = 1\n" for at in range(5000)), r"and 4,9\d\d more"),
        ("#" * 300_000, "too large for a device file"),
    ],
    ids=["deep key", "deep list", "long number", "many keys", "huge file"],
)
def test_an_absurd_file_gets_a_short_message(tmp_path, text, words):
    (tmp_path / "my.toml").write_text(text)
    with pytest.raises(DeviceError, match=words) as caught:
        load_device(tmp_path / "my.toml")
    assert len(str(caught.value)) < 2000
