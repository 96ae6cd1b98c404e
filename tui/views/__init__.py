"""Arrangements of panes. A view has a `show(frame)` method and no cursor of its own."""
