"""The scripts that `kprof demo` runs."""
