import pytest

from kprof.trace import text


@pytest.mark.parametrize(
    ("time_ps", "written"),
    [
        (0, "0 ns"),
        (1000, "1.00 ns"),
        (19_900_000, "19.9 µs"),
        (412_600_000, "413 µs"),
        (1_920_000_000, "1.92 ms"),
        (5000 * 10**12, "5000 s"),
    ],
)
def test_durations(time_ps, written):
    assert text.duration(time_ps) == written


@pytest.mark.parametrize(
    ("size", "written"),
    [(0, "0 B"), (1023, "1023 B"), (1024, "1.00 KiB"), (2_411_724, "2.30 MiB"), (80 << 30, "80.0 GiB")],
)
def test_sizes(size, written):
    assert text.size(size) == written


def test_counts():
    assert [text.counted(n, "copy", "copies") for n in (0, 1, 1200)] == ["0 copies", "1 copy", "1,200 copies"]
    assert text.counted(2, "PE") == "2 PEs"


@pytest.mark.parametrize(
    ("typed", "time_ps"),
    [
        *((f"12.5{unit}", 12_500_000) for unit in ("us", " µs", "μs", "US")),
        ("4.35ns", 4350),  # 4.35 * 1000 is just under that in floating point
        (".5ms", 500_000_000),
        ("1e-3s", 10**9),
        (" 7ps ", 7),
    ],
)
def test_times_are_read_exactly(typed, time_ps):
    assert text.parse_time(typed) == time_ps


@pytest.mark.parametrize("typed", ["12", "", "us", "-1us", "1 min", "nan s", "1e999s", "1,5us"])
def test_what_is_no_time_is_refused_with_an_example(typed):
    with pytest.raises(ValueError, match=r"12\.5us"):
        text.parse_time(typed)


def test_control_characters_are_shown_and_the_rest_is_kept():
    assert text.printable("a\x1b[2J\n\x9b\u202e") == r"a\x1b[2J\n\x9b\u202e"
    assert text.printable("x[i] ≥ 名\\") == "x[i] ≥ 名\\"
