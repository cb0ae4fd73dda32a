"""The ``spottarget`` command. Nothing here imports torch until a command runs."""

from torch_spottarget.cli.commands import app

__all__ = ["app", "main"]


def main() -> None:
    app(prog_name="spottarget")
