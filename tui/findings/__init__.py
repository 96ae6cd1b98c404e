"""The panes of the Findings view."""
