"""The control-flow graph that the passes work on, and the table of its instructions."""
