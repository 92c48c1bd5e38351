"""A pytest plugin that holds `jit/signatures.txt` to what the tests use, in any process."""

import os
import tempfile
from pathlib import Path

import pytest

from anyboost.jit import loader, signatures
from support.paths import ROOT

LIST = ROOT / "src" / "anyboost" / "jit" / signatures.LIST.name
_FOLDER = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption(
        "--check-signatures",
        action="store_true",
        default=loader.PRECOMPILED.is_dir(),
        help="fail if any test uses a signature that is not on the list",
    )
    parser.addoption(
        "--update-signatures",
        nargs="?",
        const="add",
        choices=["add", "replace"],
        help="write the signatures that these tests use to the list that wheels are built from",
    )


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # xdist's workers inherit the variable
        config.stash[_FOLDER] = folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ[signatures.LOG_VARIABLE] = str(Path(folder.name, "signatures.txt"))
        Path(folder.name, "signatures.txt").touch()


def _used():
    return set(signatures.read(Path(os.environ[signatures.LOG_VARIABLE])))


@pytest.fixture(scope="module")
def only_listed_signatures(request):
    """After the module's tests, fail if any test so far has needed a signature not on the list."""
    yield
    if not request.config.getoption("update_signatures"):
        unlisted = _used() - set(signatures.read(LIST))
        assert not unlisted, "run `make signatures`"


def pytest_sessionfinish(session):
    if _FOLDER not in session.config.stash:
        return
    if update := session.config.getoption("update_signatures"):
        kept = signatures.read(LIST) if update == "add" else []
        lines = signatures.parse(sorted(_used().union(kept)))
        LIST.write_text("".join(line + "\n" for line in lines), encoding="utf-8", newline="\n")
        return
    unlisted = _used() - set(signatures.read(LIST))
    if unlisted and session.config.getoption("check_signatures"):
        print("\nA wheel would lack these; run `make signatures`:", *sorted(unlisted), sep="\n")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
