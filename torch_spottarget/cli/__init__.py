"""The ``spottarget`` command. Nothing here imports torch until a command runs."""

import ctypes
import platform
import sys

from torch_spottarget.cli.commands import app

__all__ = ["app", "main"]


def main() -> None:
    if platform.libc_ver()[0] == "glibc":
        # Keep freed memory: faulting the same pages in again takes a quarter of a training step.
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for parameter, megabytes in ((trim_threshold, 512), (top_pad, 128), (mmap_threshold, 32)):
            ctypes.CDLL(None).mallopt(parameter, megabytes << 20)
    try:
        app(prog_name="spottarget")
    except SystemExit as end:
        if ranks := sys.modules.get("torch_spottarget.tasks.distributed"):
            ranks.leave(end.code or 0)
        raise
