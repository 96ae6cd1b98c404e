"""The panes of the Kernel view."""
