"""Read-only SQL over a trace: for `kprof query`, `Trace.query` and `Trace.table`. `docs/query.md` is its manual."""
