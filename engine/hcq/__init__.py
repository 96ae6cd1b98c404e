"""Hardware command queues: schedules are compiled, linked and run on queues that signals keep in order."""
