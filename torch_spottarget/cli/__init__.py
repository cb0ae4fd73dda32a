"""The ``spottarget`` command. Nothing here imports torch until a command runs."""

import atexit
import gc
import os
import sys

from torch_spottarget.cli.commands import app

__all__ = ["app", "main"]


def main() -> None:
    """Runs a command as the whole work of this process. To call one from a script, use ``app``."""
    # torch and PyG make very many objects. Collecting among them at the start, and taking them
    # apart at the end, would be a third of a short command's time.
    gc.set_threshold(100_000)
    status = [1]
    atexit.register(lambda: _end(status[0]))  # The first to be registered is the last to run.
    try:
        app(prog_name="spottarget")
    except SystemExit as end:
        status[0] = int(end.code or 0)
        raise


def _end(status: int) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
