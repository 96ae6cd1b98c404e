"""One faulty program for each kind of finding. With `--fixed`, each is its corrected twin."""
