"""The options that several commands share, and how their text is read."""

import functools
import inspect
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

Options = dict[str, Any]


def option(description: str, *names: str, **kwargs: Any) -> Any:
    return typer.Option(*names, help=description, show_default=False, **kwargs)


def argument(description: str) -> Any:
    return typer.Argument(help=description, show_default=False)


Data = Annotated[str, argument("A file, a folder of splits, or a benchmark's name.")]
Run = Annotated[Path, argument("The folder of a saved run.")]
Out = Annotated[Path, option("The folder to save the run to.")]
Graph = Annotated[str | None, option("Other triples to answer on. Their entities may all be new.")]
Json = Annotated[bool, option("Print one JSON document.", "--json")]
Report = Annotated[Path | None, option("Write an HTML page with plots.", metavar="FILE.html")]
Device = Annotated[str, option("cpu (the default), cuda, cuda:1, and so on.")]
Overwrite = Annotated[bool, option("Replace the run in --out.", "--overwrite")]
Resume = Annotated[bool, option("Go on from where the work in --out stopped.", "--resume")]

_COLUMN = "A name from the header, or a number from 1."
READING: Options = {  # The arguments of read_graph.
    "source_column": (str, f"Where links start. {_COLUMN}"),
    "target_column": (str, "Where links end."),
    "relation_column": (str, "The relation of a triple."),
    "time_column": (str, "When a link was made. The latest links are held out."),
    "bipartite": (bool, "Sources and targets are different kinds of node."),
    "directed": (bool, "(a, b) and (b, a) are different links."),
    "features": (Path, "A table of node names, each with its numbers."),
    "separator": (str, "One character, 'tab' or 'space'. Found if not given."),
    "time_format": (str, "For dates unlike 2024-01-31, such as '%d/%m/%Y'."),
}
TRAINING: Options = {
    "time_limit": (str, "For training with its validation: 90s, 10m, 1h30m."),
    "max_steps": (int, "A budget that repeats exactly."),
    "seed": (int, "Fixes the split, the first weights and the batches. Default: 0."),
    "val": (float, "The share of links for validation. Default: 0.05."),
    "test": (float, "The share of links for testing. Default: 0.1."),
    "keep_val": (bool, "Put the validation links into the test graph."),
    "device": (str, "cpu (the default), cuda, cuda:1, and so on."),
    "set": (list[str], "Any other setting, as NAME=VALUE. May be repeated."),
}
_GROUPS = {"reading": READING, "training": TRAINING}


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows a parameter called ``reading`` or ``training`` as that group's options.

    The command gets those that were given, as a dictionary.
    """
    own = inspect.signature(command).parameters
    groups = {name: group for name, group in _GROUPS.items() if name in own}
    parameters = [parameter for name, parameter in own.items() if name not in groups]
    for panel, group in groups.items():
        for name, (kind, description) in group.items():
            info = option(description, flag(name), rich_help_panel=panel.capitalize())
            annotation = Annotated[kind | None, info]  # type: ignore[valid-type]
            only = inspect.Parameter.KEYWORD_ONLY
            parameters.append(inspect.Parameter(name, only, default=None, annotation=annotation))

    @functools.wraps(command)
    def run(**values: Any) -> None:
        for panel, group in groups.items():
            given = {name: values.pop(name) for name in group}
            values[panel] = {name: value for name, value in given.items() if value is not None}
        command(**values)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def settings(training: Options) -> Options:
    """The training options, under the names that the estimators use."""
    out = {{"val": "num_val", "test": "num_test"}.get(k, k): v for k, v in training.items()}
    for name in ("num_val", "num_test"):
        if out.get(name, 0) > 1 and out[name].is_integer():
            out[name] = int(out[name])
    for assignment in out.pop("set", ()):
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE, got {assignment!r}")
        try:
            out[name.replace("-", "_")] = json.loads({"inf": "Infinity"}.get(text, text.lower()))
        except json.JSONDecodeError:
            out[name.replace("-", "_")] = text
    if "time_limit" in out:
        out["time_limit"] = seconds(str(out["time_limit"]))
    return out


def seconds(text: str) -> float:
    number = r"\s*(\d+\.?\d*|\.\d+)\s*"
    pattern = f"(?:{number}h(?:ours?)?)?(?:{number}m(?:in)?)?(?:{number}(?:s|sec)?)?"
    match = re.fullmatch(pattern, text.strip().lower())
    if not match or not any(match.groups()):
        raise ValueError(f"'time_limit' must be like 90s, 10m or 1h30m, got {text!r}")
    return sum(float(n or 0) * unit for n, unit in zip(match.groups(), (3600, 60, 1), strict=True))
