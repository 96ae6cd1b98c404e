"""The panes of the Timeline view."""
