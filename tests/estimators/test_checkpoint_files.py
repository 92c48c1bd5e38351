"""Trouble with a checkpoint never costs a fit, and a refusal leaves no file in the way."""

import errno
from pathlib import Path

import numpy as np
import pytest
from support.datasets import numbers
from support.textbook import regressor

from anyboost.training import checkpoint, train

X, Y = numbers(100, 3)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint.FileCheckpoint, "is_due", lambda self: True)
    return tmp_path / "fit.checkpoint"


def crash_at(round_number):
    def callback(progress):
        if progress.round == round_number:
            raise ValueError("the user's own")

    return callback


def test_a_full_disk_keeps_the_fit_and_the_earlier_checkpoint(path, monkeypatch):
    with pytest.raises(ValueError, match="user's own"):
        regressor(checkpoint=path, callbacks=[crash_at(4)]).fit(X, Y)
    earlier, seen, write = path.read_bytes(), [], Path.write_bytes

    def write_half(self, content):
        write(self, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_half)
    watch = [lambda _: seen.append([file.read_bytes() for file in path.parent.iterdir()])]
    with pytest.warns(UserWarning, match="could not be written.*No space") as caught:
        model = regressor(checkpoint=path, callbacks=watch).fit(X, Y)
    assert len(caught) == 1 and seen == [[earlier]] * 7 and not path.exists()
    assert np.array_equal(model.predict(X), regressor().fit(X, Y).predict(X))


def test_a_refused_fit_deletes_only_a_checkpoint_that_it_began(path, monkeypatch):
    with pytest.raises(ValueError, match="typo"):
        regressor(checkpoint=path, monotone_constraints={"typo": 1}).fit(X, Y)
    assert not path.exists()
    # A refusal from within anyboost, after the last round.
    monkeypatch.setattr(train, "check_convergence", lambda *_: regressor().fit(X, Y[:5]))
    with pytest.raises(ValueError, match="rows"):
        regressor(checkpoint=path).fit(X, Y)
    assert not path.exists()
    with pytest.raises(ValueError, match="user's own"):
        regressor(checkpoint=path, callbacks=[crash_at(4)]).fit(X, Y)
    with pytest.raises(ValueError, match="rows"):
        regressor(checkpoint=path).fit(X, Y)
    assert path.exists()
