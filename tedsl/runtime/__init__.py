"""Loading and calling compiled kernels. Nothing here imports the compiler."""

from tedsl.runtime.kernel import Kernel
from tedsl.runtime.threads import get_num_threads, set_num_threads

__all__ = ["Kernel", "get_num_threads", "set_num_threads"]
