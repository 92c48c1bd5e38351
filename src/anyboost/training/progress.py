"""The progress bar, on standard error."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

from anyboost.callbacks import Progress

_SECONDS_BETWEEN_UPDATES = 0.1
_LABELS = {"search": "choosing the rounds", "fit": "training"}


Callback = Callable[[Progress], object]


@contextlib.contextmanager
def with_progress_bar(callbacks: Sequence[Callback], verbose: bool) -> Iterator[Sequence[Callback]]:
    if not verbose:
        yield callbacks
        return
    with contextlib.closing(ProgressBar()) as bar:
        yield [bar, *callbacks]


class ProgressBar:
    """A callback that shows all the runs of a fit as one bar, until it is closed."""

    def __init__(self) -> None:
        from rich import progress as rich
        from rich.console import Console

        columns = (
            rich.BarColumn(bar_width=20),
            rich.TimeRemainingColumn(),
            rich.TextColumn("left  {task.description}", markup=False),
        )
        self._bar = rich.Progress(*columns, console=Console(stderr=True), redirect_stdout=False)
        self._task = self._bar.add_task("", total=1)
        self._latest: Progress | None = None
        self._shown = 0.0

    def __call__(self, progress: Progress) -> None:
        self._latest = progress
        if time.monotonic() > self._shown + _SECONDS_BETWEEN_UPDATES:
            self._shown = time.monotonic()
            self._show(progress, progress.total, progress.done)
            self._bar.start()

    def close(self) -> None:
        if self._latest is not None:
            self._show(self._latest, self._latest.round, 1.0)
            self._bar.stop()

    def _show(self, progress: Progress, total: int, done: float) -> None:
        scores = next(reversed(progress.scores.values()), {})
        words = [progress.member, f"{_LABELS[progress.stage]} {progress.round}/{total}"]
        words += [f"{name} {value:.5g}" for name, value in scores.items()]
        self._bar.update(self._task, completed=done, description="  ".join(filter(None, words)))
