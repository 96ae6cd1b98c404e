"""The panes of the Profile view."""
