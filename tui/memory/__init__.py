"""The panes of the Memory view."""
