"""What holds for the rows of a chunk."""

import numpy as np

from kprof.trace import schema, spans
from kprof.trace.errors import Impossible
from kprof.trace.soundness.documents import LARGEST
from kprof.trace.spans import COLUMNS, ENGINES, WAITS, Kind

_KINDS = {
    "spans": [*ENGINES, *WAITS],
    "programs": [Kind.DONE, Kind.FAILED, Kind.CANCELLED, Kind.RESIDENT],
    "tiles": [Kind.TILE],
}
_IS_KIND = {stream: np.isin(np.arange(max(Kind) + 1), kinds) for stream, kinds in _KINDS.items()}
_LEAST = np.array([-LARGEST if name in ("arg", "offset", "k") else 0 for name in COLUMNS])


def checked_rows(chunk: schema.Chunk, topology: tuple[int, int, int]) -> spans.Spans:
    """Raises `Impossible`."""
    columns = spans.decode_columns(chunk.data, chunk.rows)
    low, high = columns.min(axis=1), columns.max(axis=1)
    kinds, pes, _, starts, ends = columns[:5]
    chips, cubes, cube_pes = topology
    if (
        (low < _LEAST).any()
        or high.max() > LARGEST
        or kinds.max() > max(Kind)
        or not _IS_KIND[chunk.stream][kinds].all()
        or pes.max() >= chips * cubes * cube_pes
        or (ends < starts).any()
        or (starts.min(), ends.max()) != (chunk.start_ps, chunk.end_ps)
    ):
        raise Impossible(f"chunk {chunk.id} has impossible PE commands")
    return spans.from_columns(columns)
