"""Stopping a run where the user asks, and looking at it there."""
