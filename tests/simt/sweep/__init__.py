"""The instruction sweep: every arithmetic form in the table, held to what a real GPU computed.

`forms` spells the instructions, `values` makes their inputs, `record` runs them on a GPU and writes
`recorded.tsv.xz`, `replay` runs them on the CPU, and `verdict` says when two results agree.
"""
