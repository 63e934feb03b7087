"""Progress on standard error: a bar on a terminal, and otherwise a line at intervals."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

# The interval doubles after each line, so that a long job's log grows by one line a minute.
MIN_INTERVAL_SECONDS = 5.0
MAX_INTERVAL_SECONDS = 60.0

type Advance = Callable[[int], None]


def show_progress(
    title: str, completed: int, total: int, enabled: bool
) -> AbstractContextManager[Advance]:
    """Return a context that reports `completed` of `total`, and yields a function to advance it."""
    if not enabled:
        return nullcontext(lambda _: None)
    console = Console(stderr=True, force_jupyter=False)
    return (_show_bar if console.is_interactive else _print_lines)(console, title, completed, total)


def format_progress(title: str, completed: int, total: int, rate: float) -> str:
    """Return one line of progress, for a `rate` in units per second."""
    line = f"{title}: {completed:,} of {total:,} ({completed / total:.0%})"
    if not rate:
        return line
    rate_text = f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
    remaining_time = timedelta(seconds=round((total - completed) / rate))
    return f"{line}, {rate_text} per second, {remaining_time} remaining"


@contextmanager
def _show_bar(console: Console, title: str, completed: int, total: int) -> Iterator[Advance]:
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        redirect_stdout=False,
        refresh_per_second=4,
    ) as progress:
        task = progress.add_task(title, total=total, completed=completed)
        yield lambda amount: progress.advance(task, amount)


@contextmanager
def _print_lines(console: Console, title: str, completed: int, total: int) -> Iterator[Advance]:
    """Print from a thread, so that the log also shows a job that has stalled."""
    new_count, start_time, stop_event = 0, time.monotonic(), threading.Event()

    def advance_count(amount: int) -> None:
        nonlocal new_count
        new_count += amount

    def print_line() -> None:
        rate = new_count / (time.monotonic() - start_time)
        console.out(format_progress(title, completed + new_count, total, rate), highlight=False)

    def print_until_stopped() -> None:
        interval = MIN_INTERVAL_SECONDS
        while not stop_event.wait(interval):
            print_line()
            interval = min(2 * interval, MAX_INTERVAL_SECONDS)

    thread = threading.Thread(target=print_until_stopped, daemon=True)
    thread.start()
    try:
        yield advance_count
    finally:
        stop_event.set()
        thread.join()
    print_line()
