"""The disk cache of compiled kernels.

Numba's own cache misses edits to a callee in another file and changes of flags, and fails without
a writable folder. This one's key covers everything that the machine code depends on.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.misc.appdirs import user_cache_dir

from anyboost.runtime.entry import compile_entry

_FLAGS = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE")
_libraries: list[Any] = []  # their machine code must outlive every job


def folder() -> Path:
    return Path(os.environ.get("ANYBOOST_CACHE_DIR") or user_cache_dir("anyboost"))


def load(function: Callable[..., None], kinds: tuple[Any, ...], options: dict[str, Any]) -> int:
    """The address of a kernel's entry point for these kinds of argument."""
    with global_compiler_lock:
        codegen = cpu_target.target_context.codegen()
        identity = (
            function.__module__,
            function.__qualname__,
            sorted(set(_ingredients(function, set()))),
            _describe(kinds),
            options,
            codegen.magic_tuple(),
            (numba.__version__, [str(getattr(numba.config, flag)) for flag in _FLAGS], sys.version),
        )
        key = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
        path = folder() / f"{function.__name__}-{key}"
        saved = _read(path)
        if saved is None:
            _announce()
            library, symbol = compile_entry(function, kinds, options)
            _write(path, (library.serialize_using_object_code(), symbol))
        else:
            library, symbol = codegen.unserialize_library(saved[0]), saved[1]
        _libraries.append(library)
        return library.get_pointer_to_function(symbol)


def _describe(kind: Any) -> Any:
    if isinstance(kind, tuple):
        return [_describe(item) for item in kind]
    return getattr(kind, "_fields", kind)


def _ingredients(function: Any, seen: set[Any]) -> Iterator[str]:
    """Digests of the files that a kernel's code comes from, and the constants that it reads."""
    seen.add(function)
    code: CodeType = function.__code__
    yield _digest(code.co_filename)
    yield _digest(compile_entry.__code__.co_filename)
    for name in code.co_names:
        value = function.__globals__.get(name)
        callee = getattr(value, "__wrapped__", None)
        if callee is not None and callee not in seen:
            yield from _ingredients(callee, seen)
        elif isinstance(value, int | float):
            yield f"{name}={value}"


@functools.cache
def _digest(file: str) -> str:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


def _read(path: Path) -> Any:
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[32:]).digest() == content[:32]:
            return pickle.loads(content[32:])
    return None


def _write(path: Path, saved: Any) -> None:
    content = pickle.dumps(saved)
    # Without a writable folder the kernel still runs; the next process compiles it again.
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(path)


@functools.cache
def _announce() -> None:
    print(f"anyboost: compiling kernels once; they are kept in {folder()}", file=sys.stderr)


if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit the lock, held for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock._lock._at_fork_reinit,
    )
