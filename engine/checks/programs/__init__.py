"""Faults of built programs that show only as they run."""
