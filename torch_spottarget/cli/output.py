"""What commands print: results on stdout, and a user's mistake as one line on stderr."""

import functools
import json
import re
from collections.abc import Callable
from typing import Any

import typer

from torch_spottarget.cli.options import READING, TRAINING, flag

_FLAGS = {name: flag(name) for name in (*READING, *TRAINING) if name not in ("val", "test", "set")}
_FLAGS |= {
    name: flag(name) for name in ("degree_threshold", "overwrite", "resume", "split", "explain")
}
_FLAGS |= {"num_val": "--val", "num_test": "--test", "k": "-k", "data": "DATA"}
_NAMES = re.compile(r"(?<!is )(?<!got )'(\w+)'|\b(\w+_column)=")


def speaks() -> bool:
    """Under ``torchrun``, only the first rank prints results and writes files."""
    from torch_spottarget.tasks.distributed import is_first

    return is_first()


def show(result: Any, as_json: bool) -> None:
    if not speaks():
        return None
    if not as_json:
        return typer.echo(result)
    document = result.to_dict() if hasattr(result, "to_dict") else result
    typer.echo(json.dumps(document, indent=1, allow_nan=False))


def say(text: str) -> None:
    typer.echo(text, err=True)


def with_messages(command: Callable[..., None]) -> Callable[..., None]:
    """Turns the library's errors into exit status 2, with options where they name arguments."""

    @functools.wraps(command)
    def run(**values: Any) -> None:
        try:
            command(**values)
        except BrokenPipeError:
            raise
        except (ValueError, OSError, FloatingPointError) as error:
            say(f"error: {_NAMES.sub(_as_option, str(error))}")
            raise typer.Exit(2) from None

    return run


def _as_option(match: re.Match[str]) -> str:
    return _FLAGS.get(match[1], match[0]) if match[1] else flag(match[2]) + " "
