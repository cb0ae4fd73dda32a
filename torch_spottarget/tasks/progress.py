"""Progress on stderr: a bar in a terminal, and a line for each validation."""

from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from torch_spottarget.leakage.tabular import as_text


class Reporter:
    """A context manager that says nothing unless ``enabled``."""

    def __init__(self, enabled: bool, metric: str = "") -> None:
        self.metric, self._validations = metric, 0
        self._console = Console(
            stderr=True, quiet=not enabled, markup=False, highlight=False, emoji=False
        )
        self._bar = Progress(
            TextColumn("training"),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            disable=not (enabled and self._console.is_terminal),
        )
        self._task = self._bar.add_task("", total=1)

    def __enter__(self) -> "Reporter":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def say(self, text: str) -> None:
        self._console.print(as_text(text), soft_wrap=True)

    def update(self, done: float, record: Any) -> None:
        self._bar.update(self._task, completed=done)
        if record.step == 10 and not record.finished:
            self.say(f"expected time: about {record.seconds / done:.0f} s")
        if len(record.history) > self._validations:
            self._validations, last = len(record.history), record.history[-1]
            self.say(
                f"step {last['step']:,}, {last['seconds']:.0f} s: loss {last['loss']:.4f}, "
                f"validation {self.metric} {last['val']:.4f}"
            )
