"""The panes of the Values view."""
