"""Passes, which rewrite a control-flow graph. `simt/pipeline.py` runs them in order."""
