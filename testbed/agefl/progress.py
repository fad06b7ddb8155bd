"""The progress bar."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

REMINDER_S = 5.0
_NEARLY_DONE = 0.999  # A full bar would stop its clock.

OnProgress = Callable[[float, str], None]
"""Takes the share of the work that is done, and a few words on where it stands."""


def silent(done: float, note: str) -> None:
    """An `OnProgress` that shows nothing."""


@contextmanager
def if_interrupted(advice: str, shown: bool) -> Iterator[None]:
    """After Ctrl-C, say what the user can do."""
    try:
        yield
    except KeyboardInterrupt:
        if shown:
            print(f"Interrupted: {advice}", file=sys.stderr)
        raise


@contextmanager
def progress_bar(title: str, shown: bool, is_counted: bool = True) -> Iterator[OnProgress]:
    """A bar on standard error. Where that is no terminal, a line for each tenth of the work.

    Work that goes on after the last tenth gets a line every few seconds, with its latest note.
    """
    if not shown:
        yield silent
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        progress.TextColumn(title, markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    live, tenths, ended = console.is_terminal or console.is_jupyter, 0, threading.Event()
    with progress.Progress(*columns, console=console, transient=True, disable=not live) as bar:
        task = bar.add_task("starting", total=1 if is_counted else None)

        def print_line(suffix: str = "") -> None:
            line = f"{title}: {bar.tasks[0].description}{suffix}"
            console.print(line, markup=False, highlight=False, soft_wrap=True)

        def remind() -> None:
            while not ended.wait(REMINDER_S):
                print_line(f" ({bar.tasks[0].elapsed:.0f} s so far)")

        def report(done: float, note: str) -> None:
            nonlocal tenths
            bar.update(task, completed=min(done, _NEARLY_DONE), description=note)
            if not live and int(done * 10) > tenths:
                tenths = int(done * 10)
                print_line()
                if done >= 1:
                    threading.Thread(target=remind, daemon=True).start()

        try:
            yield report
        finally:
            ended.set()


@contextmanager
def working_on(title: str, shown: bool) -> Iterator[Callable[[str], None]]:
    """Show work whose length is not known. The function that it gives takes a note on each step."""
    with progress_bar(title, shown, is_counted=False) as report:
        yield partial(report, 1)
