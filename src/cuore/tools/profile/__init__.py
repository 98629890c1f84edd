"""`cuore profile` and `cuore.profiler.counters`: what a GPU's counters would say, counted on the CPU device.

Each module imports only those after it.

| Module | Job |
|---|---|
| `counter` | Turns counting on |
| `report` | The report, read from the observer's log |
| `terminal`, `page`, `drawing`, `outline` | Its views, and what they share |
| `remarks` | Chooses the worst lines, and says what is wrong with each |
| `machine_code` | Brings counts of PTX to the instructions that a GPU runs, and those to source lines |
| `figures` | The records that users get |
"""
