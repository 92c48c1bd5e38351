"""A command that is told to end leaves no copy of the user's rows."""

import os
import signal
import subprocess
import sys

import pytest
from support.paths import environment
from support.textbook import regressor

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

#: The command, which is sent a signal once it has begun to write its predictions.
INTERRUPTED = """
import signal, sys
from anyboost.cli import main, output
signal.signal(signal.SIGHUP, signal.SIG_DFL)
output._lines = lambda *_, name=sys.argv.pop(): signal.raise_signal(getattr(signal, name))
sys.exit(main())
"""


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGKILL"])
def test_no_rows_are_left_behind(name, tmp_path):
    regressor(n_estimators=1).fit({"x": range(20)}, range(20)).save(tmp_path / "model.abm")
    (scratch := tmp_path / "scratch").mkdir()
    output = "-" if name == "SIGKILL" else "out.csv"
    done = subprocess.run(
        [sys.executable, "-c", INTERRUPTED, "predict", "../model.abm", "-", "-o", output, name],
        input=b"x\n1\n2\n",
        cwd=scratch,
        env=os.environ | environment() | {"TMPDIR": str(scratch)},
    )
    assert done.returncode in (128 + getattr(signal, name), -getattr(signal, name))
    assert not list(scratch.iterdir())
