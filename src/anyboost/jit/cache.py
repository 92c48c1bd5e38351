"""Object files on disk: those that the wheel brings, and the cache of those compiled on demand."""

import contextlib
import hashlib
import os
import sys
import tempfile
from pathlib import Path

PRECOMPILED = Path(__file__).with_name("precompiled")

_CHECKSUM_BYTES = 32


def folder() -> Path:
    """Return `ANYBOOST_CACHE_DIR`, or the platform's usual place."""
    if chosen := os.environ.get("ANYBOOST_CACHE_DIR"):
        return Path(chosen)
    variable, default = {
        "win32": ("LOCALAPPDATA", "~/AppData/Local"),
        "darwin": ("XDG_CACHE_HOME", "~/Library/Caches"),
    }.get(sys.platform, ("XDG_CACHE_HOME", "~/.cache"))
    return Path(os.environ.get(variable) or os.path.expanduser(default), "anyboost")


def read(path: Path) -> bytes | None:
    """Return the object code in a file, or None if that is absent or damaged."""
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if hashlib.sha256(code).digest() == checksum:
            return code
    return None


def write(path: Path, code: bytes) -> None:
    """Save object code atomically, behind its checksum."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        draft.write_bytes(hashlib.sha256(code).digest() + code)
        draft.replace(path)
