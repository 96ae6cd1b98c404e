"""A run as tracks along time: what there is to show in a window, at a cost that does not grow with the run."""
