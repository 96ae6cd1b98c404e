"""`python -m kprof`."""

from kprof.cli import main

main(prog_name="kprof")
