"""The console, and its progress bar."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from oxherd.notices import LOGGER
from oxherd.text import printable_lines

console = Console(stderr=True, markup=False, emoji=False, highlight=False)


def say(text: str, style: str | None = None) -> None:
    # Unwrapped, so that paths and commands can be copied.
    console.print(printable_lines(text), style=style, soft_wrap=True)


def warn(text: str) -> None:
    say(text, "yellow")


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


LOGGER.addHandler(_Notices(logging.WARNING))
LOGGER.propagate = False  # or a program with logging of its own would show each twice


def spinner(description: str) -> AbstractContextManager[object]:
    """For a wait of unknown length. Like a bar, it draws nothing unless stderr is a terminal."""
    return console.status(Text(printable_lines(description))) if console.is_terminal else nullcontext()


class Bar:
    def __init__(self, progress: Progress, description: str) -> None:
        self._progress = progress
        self._task = progress.add_task(description, total=None, detail="", visible=False)

    def show(self, done: int, total: int, description: str | None = None, detail: str | None = None) -> None:
        fields = {} if detail is None else {"detail": detail}
        self._progress.update(self._task, completed=done, total=total, description=description, visible=True, **fields)  # type: ignore[arg-type]

    def restart_at(self, done: int, total: int) -> None:
        """Work done earlier must not count towards the speed."""
        self._progress.reset(self._task, completed=done, total=total, visible=True)


@contextmanager
def progress_bar(description: str) -> Iterator[Bar]:
    """Draws nothing unless stderr is a terminal."""
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TextColumn("ETA", style="dim"),
        TimeRemainingColumn(compact=True),
        TextColumn("{task.fields[detail]}", markup=False, style="dim"),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        refresh_per_second=4,
        speed_estimate_period=120,
    ) as progress:
        yield Bar(progress, description)
