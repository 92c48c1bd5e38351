"""Finds a kernel's object code in the wheel or the cache, or compiles it, and links it in memory.

A *key* names an object file and its entry point, and is a hash of everything that the code depends
on. Numba's own cache misses edits to a callee in another file, and to constants. These keys follow
every function and constant that a kernel names, to any depth.
"""

import contextlib
import enum
import functools
import hashlib
import os
import sys
import threading
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import get_args

import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir

from anyboost.jit import codegen, signatures
from anyboost.jit.extending import Inline, Intrinsic
from anyboost.jit.signatures import Signature
from anyboost.utils.atomic import replacing

PRECOMPILED = Path(__file__).with_name("precompiled")

_CHECKSUM_BYTES = 32
_COMPILER_FILES = ("signatures.py", "extending.py", "numba_backend.py", "codegen.py")
_PLAIN = (int, float, str, bytes, range, np.generic, np.dtype, type(None))
_UNTESTED_NUMBA = (0, 69)  # the first such version

_lock = threading.RLock()
_addresses: dict[str, int] = {}

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit the locks, held for ever.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def load(signature: Signature) -> int:
    """Return the address of a signature's entry point."""
    with _lock:
        signatures.log(signature)
        _check_executable_memory()
        key, code = _precompiled(signature) or _on_demand(signature)
        if key not in _addresses:
            linker = _linker()
            linker.add_object_file(llvm.ObjectFileRef.from_data(code))
            linker.finalize_object()
            _addresses[key] = linker.get_function_address(key)
        return _addresses[key]


def is_compiled(signature: Signature) -> bool:
    return bool(_precompiled(signature) or read(_cache_path(signature)))


@functools.cache
def _linker() -> llvm.ExecutionEngine:
    """Return the linker. It owns the machine code, which must outlive every job."""
    empty = llvm.parse_assembly("")
    empty.triple = codegen.host().triple
    return llvm.create_mcjit_compiler(empty, codegen.host().machine())


def _check_executable_memory() -> None:
    """Raise if memory cannot run code. LLVM's linker ignores that, and a kernel would crash."""
    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise PermissionError(
            "anyboost links its machine code in memory, but this process may not make memory "
            "executable: allow that (MemoryDenyWriteExecute=no in systemd, execmem in SELinux), or "
            "export the model to ONNX elsewhere and serve that"
        ) from error


def _checks_bounds() -> bool:
    return os.environ.get("NUMBA_BOUNDSCHECK", "0") not in ("", "0")


def _precompiled(signature: Signature) -> tuple[str, bytes] | None:
    if _checks_bounds() or not PRECOMPILED.is_dir():
        return None
    try:
        key = source_key(signature)
    except OSError:  # a kernel without a source file is none of the wheel's
        return None
    for level in codegen.host_levels():
        if code := read(PRECOMPILED / level.name / key):
            return key, code
    return None


def _cache_path(signature: Signature) -> Path:
    target = codegen.host()
    settings = zlib.crc32(repr((COMPILER, target, _checks_bounds())).encode())
    key = f"{bytecode_key(signature)}_{settings:08x}"
    return folder() / f"{target.name}-{settings:08x}" / key


def _on_demand(signature: Signature) -> tuple[str, bytes]:
    path = _cache_path(signature)
    code = read(path)
    if code is None:
        code = _compile(signature, path)
        # The compiler was imported only now, and may have been edited since its key was taken.
        if hash_compiler() == COMPILER:
            with contextlib.suppress(OSError):  # the next process will compile it again
                write(path, code)
    return path.name, code


def _compile(signature: Signature, path: Path) -> bytes:
    need = f"anyboost must compile its kernel {signature.name}"
    advice = "run `pip install 'numba<{}.{}'`".format(*_UNTESTED_NUMBA)
    try:
        import numba
    except ImportError as error:
        message = f"{need}, which needs Numba, and that cannot be imported ({error}): {advice}"
        raise ImportError(message) from error
    if vars(numba.config)["DISABLE_JIT"]:
        raise RuntimeError(f"{need}, which cannot run as plain Python: unset NUMBA_DISABLE_JIT")
    if not os.path.isdir(path.parent):
        _announce()
    try:
        from anyboost.jit import numba_backend

        module = numba_backend.lower(signature, path.name, _checks_bounds())
        return codegen.emit(codegen.simplify(module, path.name), codegen.host())
    except Exception as error:
        if numba.version_info.short < _UNTESTED_NUMBA:
            raise
        message = f"{need}, and cannot with Numba {numba.__version__}: {advice}"
        raise RuntimeError(message) from error


@functools.cache
def _announce() -> None:
    message = f"anyboost: compiling kernels on first use; they are kept in {folder()}"
    print(message, file=sys.stderr)


# Object files, and their keys.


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
    with replacing(path) as draft:
        draft.write_bytes(hashlib.sha256(code).digest() + code)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


@functools.cache
def _hash_file(path: str) -> str:
    return _hash(Path(path).read_bytes())


def hash_compiler() -> str:
    """Return a hash of the compiler's own source files, as they are now."""
    return _hash(b"".join(Path(__file__).with_name(name).read_bytes() for name in _COMPILER_FILES))


COMPILER = hash_compiler()


def bytecode_key(signature: Signature) -> str:
    """Return the key in the cache. It hashes the code in memory, which no later edit changes."""
    return _key(signature, _bytecode, sys.implementation.cache_tag)


def source_key(signature: Signature) -> str:
    """Return the key in a wheel. It hashes source files, and so suits every Python."""
    return _key(signature, lambda code: _hash_file(code.co_filename), COMPILER)


def _key(signature: Signature, identify: Callable[[CodeType], str], compiler: str) -> str:
    walk = _DependencyWalk(identify, signature.function.__module__)
    root = walk.describe((signature.function, signature.types))
    content = repr((root, sorted(walk.definitions), compiler)).encode()
    return f"anyboost_{signature.function.__name__}_{_hash(content)}"


def _bytecode(code: CodeType) -> str:
    """Return what the code does, without its place in the file."""
    constants = [_bytecode(c) if isinstance(c, CodeType) else c for c in code.co_consts]
    return repr((code.co_code, constants, code.co_names, code.co_varnames))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


class _DependencyWalk:
    """Describes values, and collects the definition of each function and class met on the way."""

    def __init__(self, identify: Callable[[CodeType], str], module: str) -> None:
        self._identify = identify
        self._packages = {"anyboost", module.partition(".")[0]}
        self._seen: set[object] = set()
        self.definitions: list[str] = []

    def describe(self, value: object) -> object:
        if isinstance(value, _PLAIN):
            # NumPy's scalars and dtypes print differently from one version to the next.
            if isinstance(value, np.dtype):
                return value.descr
            return (value.dtype.str, value.item()) if isinstance(value, np.generic) else value
        if isinstance(value, np.ndarray):
            return value.dtype.descr, value.shape, value.tobytes()
        if isinstance(value, ir.Type | enum.Enum):
            return str(value), getattr(value, "value", None)
        if isinstance(value, tuple | list):
            return [self.describe(item) for item in value]
        if isinstance(value, Inline):
            return self.describe(value.function), value.reassociate
        if isinstance(value, Intrinsic):
            kinds = [get_args(kind)[1:] for kind in value.function.__annotations__.values()]
            return self.describe(value.function), kinds
        if isinstance(value, type) and hasattr(value, "_fields"):
            return value._fields, self.describe(list(vars(value)["_field_defaults"].values()))
        if isinstance(value, FunctionType | type):
            if self._is_ours(value.__module__) and value not in self._seen:
                self._seen.add(value)
                self.definitions.append(repr((value.__qualname__, self._define(value))))
            return value.__qualname__
        return None

    def _is_ours(self, module: str) -> bool:
        return module.partition(".")[0] in self._packages

    def _define(self, value: FunctionType | type) -> object:
        if isinstance(value, type):
            return self._members(dict(vars(value)), [n for n in vars(value) if n[0] != "_"])
        names = sorted(set(_names(value.__code__)))
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        constants = self.describe((value.__defaults__, captured))
        return self._identify(value.__code__), constants, self._members(value.__globals__, names)

    def _members(self, namespace: dict[str, object], names: list[str]) -> object:
        members = []
        for name in filter(namespace.__contains__, names):
            value = namespace[name]
            if isinstance(value, ModuleType) and self._is_ours(value.__name__):
                others = [other for other in names if other != name]
                members.append((name, self._members(vars(value), others)))
            else:
                members.append((name, self.describe(value)))
        return members
