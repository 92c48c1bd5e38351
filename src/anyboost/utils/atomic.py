"""Writing a file so that it is either all new or all old."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Return a temporary path that takes the place of `path` if the block succeeds."""
    named = Path(path)
    if named.exists() and not named.is_file():
        yield named  # a pipe or a device is written to, never replaced
        return
    target = named.resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}{target.suffix[:16]}")
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from None
    try:
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        try:
            draft.replace(target)
        except PermissionError as error:  # Windows replaces no file that is open
            cause = f"{error.strerror} (if another program has it open, close it there)"
            raise PermissionError(error.errno, cause, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)
