import numpy as np
import pytest
import zstandard

from kprof.trace import spans
from kprof.trace.errors import TraceError

ROWS = [
    (2, 0, 0, 500, 900, 1, 0, 3, 1 << 40, 4096, 0, 0, 0),
    (5, 7, 9, 100, 2**60, 0, 2, -1, 0, 0, 64, -1, 0),  # starts before the row ahead of it
    (1, 7, 9, 300, 300, 0, 0, -1, -1, 0, 0, 0, 0),
]


def test_rows_come_back_with_the_bounds_of_their_times():
    first, last, count, data = spans.encode(ROWS)
    assert (first, last, count) == (100, 2**60, 3)
    assert spans.decode(data, count).tolist() == ROWS


@pytest.mark.parametrize("count", [1, spans.CHUNK_ROWS])
def test_random_rows_come_back(count):
    rows = np.random.default_rng(count).integers(-(2**61), 2**61, (count, len(spans.COLUMNS)), "<i8")
    *_, data = spans.encode(rows)
    assert spans.decode(data, count).tobytes() == rows.tobytes()


@pytest.mark.parametrize("count", [-1, 0, 2, 4, 2**40])
def test_a_wrong_count_is_refused(count):
    with pytest.raises(TraceError, match="wrong size"):
        spans.decode(spans.encode(ROWS)[3], count)


def test_data_that_is_cut_anywhere_is_refused():
    data = spans.encode(ROWS)[3]
    for length in range(len(data)):
        with pytest.raises(TraceError):
            spans.decode(data[:length], 3)


def test_a_chunk_far_larger_than_any_written_is_not_unpacked():
    count = 17 * spans.CHUNK_ROWS
    with pytest.raises(TraceError, match="wrong size"):
        spans.decode(zstandard.compress(bytes(count * spans.DTYPE.itemsize), 1), count)
