"""The memory planner: lifetimes and offsets, as a pure function of a schedule."""
