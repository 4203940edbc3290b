"""A progress bar on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from crowdsafe.errors import escape_control_characters


@contextmanager
def show_progress(label: str, total: int, enabled: bool) -> Iterator[Callable[..., None]]:
    """Show a progress bar during the block, if standard error is a terminal or a notebook.

    Args:
        label: The text before the bar.
        total: The amount of work at which the bar is full.
        enabled: False hides the bar.

    Yields:
        A function `advance(amount, status=...)`, where `status` is optional text after the bar.
    """
    console = Console(stderr=True)
    if not (enabled and (console.is_terminal or console.is_jupyter)):
        yield lambda *_, **__: None
        return
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=None),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    )
    with bar:
        task_id = bar.add_task(escape_control_characters(label), total=total, status="")
        yield lambda amount, **fields: bar.update(task_id, advance=amount, **fields)
