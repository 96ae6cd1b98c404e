"""The panes of the Compile view."""
