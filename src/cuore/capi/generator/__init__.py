"""Making the stand-in libraries: C that forwards, and entry points generated from the headers."""
