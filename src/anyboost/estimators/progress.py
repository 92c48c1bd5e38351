"""The progress bar, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from anyboost.callbacks import Progress

_SECONDS_BETWEEN_UPDATES = 0.1
_LABELS = {"search": "choosing the rounds", "fit": "training"}


@contextmanager
def progress_bar(stage: str, first: int, total: int) -> Iterator[Callable[[Progress], None]]:
    from rich import progress as rich
    from rich.console import Console

    columns = (
        rich.TextColumn(_LABELS[stage]),
        rich.BarColumn(bar_width=20),
        rich.MofNCompleteColumn(),
        rich.TimeRemainingColumn(),
        rich.TextColumn("left  {task.description}", markup=False),
    )
    with rich.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("", total=total, completed=first)
        latest: list[Progress] = []
        shown = 0.0

        def show(progress: Progress, total: int) -> None:
            scores = next(reversed(progress.scores.values()), {})
            text = "  ".join(f"{name} {value:.5g}" for name, value in scores.items())
            bar.update(task, completed=progress.round, total=total, description=text)

        def update(progress: Progress) -> None:
            nonlocal shown
            latest[:] = [progress]
            if time.monotonic() > shown + _SECONDS_BETWEEN_UPDATES:
                shown = time.monotonic()
                show(progress, progress.total)

        yield update
        for progress in latest:
            show(progress, progress.round)
