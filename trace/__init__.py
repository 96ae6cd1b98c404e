"""The `.kprof` file: its schema, writer and reader, and everything that is derived from a recording."""
