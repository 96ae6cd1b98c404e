import pytest

_WAYS = {
    "whole": {},
    "tiles": {"overrides": {"pe.scratchpad": "1 KiB"}, "tile_values": True},
    "cpu": {"device": "cpu"},
}


@pytest.fixture(params=_WAYS)
def each_way(request, capture):
    """A recording for each way of computing values: by the oracle, tile by tile in small tiles, and in C."""
    return capture(**_WAYS[request.param])
