"""The runtime: one device in use, with the path from pending nodes to submitted schedules."""
