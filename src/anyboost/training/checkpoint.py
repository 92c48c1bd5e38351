"""Checkpoints: what each run of a fit has done so far, so that a killed fit can go on."""

import contextlib
import errno
import hashlib
import math
import os
import time
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anyboost.boosting.ensemble import Ensemble
from anyboost.data.table import Dataset
from anyboost.model import container, values
from anyboost.model.container import FilePath
from anyboost.model.content import folder, pack_ensemble, unpack_ensemble
from anyboost.model.report import History
from anyboost.training.settings import Settings
from anyboost.training.stopping import Curve
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn_only

_LEAST_SECONDS = 1.0
_WORK_PER_WRITE = 20  # writing takes at most a twentieth of the time
_NO_EFFECT = ("verbose", "callbacks", "checkpoint", "n_jobs")


@dataclass
class Record:
    """The rounds that a run has added so far, and how they scored."""

    ensemble: Ensemble
    history: History
    curves: list[Curve]  # which decide when it stops
    finished: bool = False


class Checkpoint:
    """This class keeps nothing. Subclasses keep the records of a fit's runs somewhere safe."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self._due = math.inf

    def record_of(self, run: int) -> Record | None:
        return self.records[run] if run < len(self.records) else None

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def keep(self, run: int, record: Record) -> None:
        if self._due == math.inf:  # it is never written, so the rounds need not fill the memory
            return
        self.records[run:] = [record]
        if self.is_due():
            started = time.monotonic()
            self.write()
            self.schedule(_WORK_PER_WRITE * (time.monotonic() - started))

    def schedule(self, seconds: float = 0.0) -> None:
        self._due = time.monotonic() + max(_LEAST_SECONDS, seconds)

    def write(self) -> None:
        """Put `records` where they outlive this process."""

    def clear(self) -> None:
        """Discard what was kept, as the fit is complete."""


class FileCheckpoint(Checkpoint):
    """A file keeps the records, with the fit's seed, which may have been drawn at random."""

    def __init__(
        self, path: FilePath, settings: Settings, parameters: Mapping[str, Any], sets: list[Dataset]
    ) -> None:
        super().__init__()
        self._path, self._seed = Path(path), settings.seed
        self._fingerprint = _fingerprint(parameters, sets, settings.earlier)
        self._levels, self._has_warned = sets[0].table.levels, False
        if _is_written(self._path):
            self._read()
        elif not os.access(folder := self._path.resolve().parent, os.W_OK) or not folder.is_dir():
            code = errno.EACCES if folder.is_dir() else errno.ENOENT
            raise OSError(code, os.strerror(code), str(path))
        else:
            self.write()  # so that a fit of other data is turned away from the start
        self.schedule()

    def write(self) -> None:
        runs = []
        arrays: dict[str, Any] = {}
        for run, record in enumerate(self.records):
            ensemble, own = pack_ensemble(record.ensemble)
            arrays |= {f"{run}/{name}": array for name, array in own.items()}
            runs.append([ensemble, values.encode([record.history, record.curves]), record.finished])
        with self._surviving("written"):
            document = {"checkpoint": self._fingerprint, "seed": self._seed, "runs": runs}
            container.write(self._path, document, arrays)

    def clear(self) -> None:
        with self._surviving("deleted"):
            self._path.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _surviving(self, action: str) -> Iterator[None]:
        """A checkpoint is there to save the fit, so trouble with its file must not end one."""
        try:
            yield
        except OSError as error:
            if not self._has_warned:
                problem = f"checkpoint={str(self._path)!r} could not be {action}"
                warn_only(f"{problem}, but the fit goes on: {error}")
            self._has_warned = True

    def _read(self) -> None:
        with container.reading(self._path) as (document, arrays):
            matches = document.get("checkpoint") == self._fingerprint
            runs = document["runs"] if matches else []
            for run, (ensemble, scores, finished) in enumerate(runs):
                found = unpack_ensemble(ensemble, folder(f"{run}/", arrays), self._levels)
                history, curves = values.decode(scores)
                self.records.append(Record(found, history, curves, finished))
        if not matches:
            raise ValueError(
                f"checkpoint={str(self._path)!r} is not from a fit with this data and these "
                "parameters: delete it, or give another path"
            )


def stored_seed(path: FilePath | None) -> int | None:
    """Return the seed of the fit that left this checkpoint, if one did."""
    if path is None or not _is_written(Path(path)):
        return None
    with container.reading(path) as (document, _):
        return document.get("seed")


@contextlib.contextmanager
def discarded_if_refused(path: FilePath | None) -> Iterator[None]:
    """Delete the checkpoint that a fit began, if anyboost then refuses the fit.

    That fit can never end, and its file would turn away the corrected one. An error from the
    user's code is a crash, from which the fit may be resumed.
    """
    is_new = path is not None and not _is_written(Path(path))
    try:
        yield
    except (ValueError, TypeError) as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        is_refusal = frame.f_globals.get("__name__", "").startswith("anyboost.")
        if path and is_new and is_refusal and _is_written(Path(path)):
            with contextlib.suppress(OSError):
                Path(path).unlink()
        raise


def _is_written(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _fingerprint(
    parameters: Mapping[str, Any], sets: list[Dataset], earlier: Ensemble | None
) -> str:
    relevant = {name: value for name, value in parameters.items() if name not in _NO_EFFECT}
    digest = hashlib.sha256(repr(values.encode(relevant, lenient=True)).encode())
    for array in pack_ensemble(earlier)[1].values() if earlier is not None else ():
        digest.update(array.tobytes())
    for data in sets:
        for array in _arrays_of(data):
            for first in range(0, len(array), 1 << 14):
                digest.update(array[first : first + (1 << 14)].tobytes())
    return digest.hexdigest()


def _arrays_of(data: Dataset) -> Iterator[Array]:
    for _, batch in data.table.batches():
        matrix = batch.matrix
        yield from [matrix.data, matrix.indices, matrix.indptr] if batch.is_sparse else [matrix]
    yield from (cells.checksums() for cells in data.table.texts.values())
    others: tuple[Any, ...] = data.y, data.weight, data.offset, data.group_keys
    others += () if data.structure is None else data.structure.arrays()
    yield from (other for other in others if other is not None)
