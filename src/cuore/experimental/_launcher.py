"""`launch`."""

from cuore import _native
from cuore.experimental._launch_config import LaunchConfig, in_clusters
from cuore.experimental._stream import require_stream
from cuore.runtime.code.kernel import Kernel
from cuore.typing import IsStreamType


def launch(stream: IsStreamType, config: LaunchConfig, kernel: Kernel, *kernel_args: object) -> None:
    """Enqueue `kernel` on `stream`."""
    _native.launch(require_stream(stream), in_clusters(config), kernel, *kernel_args)
