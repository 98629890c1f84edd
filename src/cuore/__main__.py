"""`python -m cuore`."""

from cuore.cli import main

raise SystemExit(main())
