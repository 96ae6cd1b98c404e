"""One target run at many points, in local processes or on a Dask cluster."""


class SweepError(Exception):
    """The sweep as a whole cannot start, or cannot go on. What goes wrong with one point is its row."""
