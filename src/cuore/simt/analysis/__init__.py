"""Analyses, which read a control-flow graph and never change it. Nor may callers change their results."""
