"""Progress on standard error: a bar in a terminal, and a periodic plain line in a pipe."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

SECONDS_BETWEEN_LINES = 30
SPEED_ESTIMATE_SECONDS = 300

T = TypeVar("T")
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _format_duration(seconds: float) -> str:
    """Return `seconds` as H:MM:SS."""
    return str(timedelta(seconds=round(seconds)))


class ProgressBar:
    """The progress of one operation, in steps."""

    def __init__(self, display: Progress, label: str, total: int) -> None:
        self._display = display
        self._task_id = display.add_task(label, total=total)
        self._last_line_time = time.monotonic()

    def advance(self, steps: int = 1) -> None:
        self.update(int(self._display.tasks[0].completed) + steps)

    def track(self, items: Iterable[T], count_steps: Callable[[T], int]) -> Iterator[T]:
        """Yield `items`, and advance by `count_steps(item)` for each."""
        for item in items:
            self.advance(count_steps(item))
            yield item

    def update(self, completed: int, total: int | None = None, label: str | None = None) -> None:
        """Set the number of completed steps, and the total and label if given. A decrease resets the time estimate."""
        task = self._display.tasks[0]
        if completed < task.completed:
            self._display.reset(self._task_id)
        self._display.update(self._task_id, completed=completed, total=total, description=label)
        if not console.is_terminal and time.monotonic() - self._last_line_time > SECONDS_BETWEEN_LINES:
            self._last_line_time = time.monotonic()
            estimate = "" if task.time_remaining is None else f", about {_format_duration(task.time_remaining)} left"
            console.print(f"{task.description}: {completed} of {task.total:.0f}{estimate}")


@contextmanager
def show_progress(label: str, total: int) -> Iterator[ProgressBar]:
    """Yield a progress bar of `total` steps, and print the elapsed time unless the block raises."""
    start_time = time.monotonic()
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
    )
    display = Progress(*columns, console=console, transient=True, speed_estimate_period=SPEED_ESTIMATE_SECONDS)
    try:
        if console.is_terminal:
            display.start()
        yield ProgressBar(display, label, total)
    finally:
        if console.is_terminal:
            display.stop()
    console.print(f"{label}: done in {_format_duration(time.monotonic() - start_time)}")
