"""`kprof view NEW --against OLD`: the comparison, and the panes of the Diff view."""
