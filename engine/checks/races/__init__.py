"""Finding accesses that nothing orders: by happens-before, so whatever this run's timing was.

| Module | Job |
|---|---|
| `order`, `signals`, `clocks` | What each command, and the host, is sure to follow |
| `queues`, `trails` | Comparing an access with those of other queues |
| `operands`, `arrays` | What whole commands, and the host, touch |
| `programs`, `handoffs` | Comparing an access with those of its launch's other programs |
| `accesses`, `cells` | The finding, and arithmetic on footprints |
"""

from kprof.engine.checks.races.check import RaceCheck

__all__ = ["RaceCheck"]
