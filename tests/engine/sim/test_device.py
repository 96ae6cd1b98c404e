import pytest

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
        ("pes", "100000", "the limit is 65,536"),
    ],
)
def test_a_wrong_field_is_named_with_its_cause(key, value, words):
    with pytest.raises(DeviceError, match=words):
        load_device("npu", {key: value})
