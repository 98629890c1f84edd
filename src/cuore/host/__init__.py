"""All that differs between operating systems, in Python. `native/os/` is the same for C++.

`posix` and `windows` have the same names, and `posix` documents them. Nothing else tests the platform.
"""

import sys

if sys.platform == "win32":
    from cuore.host.windows import *  # noqa: F403
else:
    from cuore.host.posix import *  # noqa: F403
