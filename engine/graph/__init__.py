"""The lazy tensor graph: immutable nodes, read through strided views, and storages that have versions."""
