"""Finds or compiles a kernel's object code, and links it into this process with llvmlite."""

import contextlib
import functools
import os
import sys
import threading
import zlib
from pathlib import Path

from llvmlite import binding as llvm

from anyboost.jit import cache, signature_list, targets
from anyboost.jit.signature import Signature

_UNTESTED_NUMBA = (0, 69)  # the first such version

_lock = threading.RLock()
_addresses: dict[str, int] = {}


def load(signature: Signature) -> int:
    """Return the address of a signature's entry point."""
    with _lock:
        signature_list.log(signature)
        _check_executable_memory()
        key, code = _precompiled(signature) or _on_demand(signature)
        if key not in _addresses:
            linker = _linker()
            linker.add_object_file(llvm.ObjectFileRef.from_data(code))
            linker.finalize_object()
            _addresses[key] = linker.get_function_address(symbol(key))
        return _addresses[key]


def is_compiled(signature: Signature) -> bool:
    return bool(_precompiled(signature) or cache.read(_cache_path(signature)))


def symbol(key: str) -> str:
    """Return the name of the entry point in the object file with this key."""
    return "anyboost_" + key.replace("-", "_")


@functools.cache
def _linker() -> llvm.ExecutionEngine:
    """Return the linker. It owns the machine code, which must outlive every job."""
    empty = llvm.parse_assembly("")
    empty.triple = targets.host().triple
    return llvm.create_mcjit_compiler(empty, targets.host().machine())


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
    if _checks_bounds() or not cache.PRECOMPILED.is_dir():
        return None
    try:
        key = cache.source_key(signature)
    except OSError:  # a kernel without a source file is none of the wheel's
        return None
    for level in targets.host_levels():
        if code := cache.read(cache.PRECOMPILED / level.name / key):
            return key, code
    return None


def _cache_path(signature: Signature) -> Path:
    target = targets.host()
    settings = zlib.crc32(repr((cache.COMPILER, target, _checks_bounds())).encode())
    key = f"{cache.bytecode_key(signature)}-{settings:08x}"
    return cache.folder() / f"{target.name}-{settings:08x}" / key


def _on_demand(signature: Signature) -> tuple[str, bytes]:
    path = _cache_path(signature)
    code = cache.read(path)
    if code is None:
        code = _compile(signature, path)
        # The compiler was imported only now, and may have been edited since its key was taken.
        if cache.hash_compiler() == cache.COMPILER:
            with contextlib.suppress(OSError):  # the next process will compile it again
                cache.write(path, code)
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
        from anyboost.jit import codegen, numba_backend

        entry = symbol(path.name)
        module = numba_backend.lower(signature, entry, _checks_bounds())
        return codegen.emit(codegen.simplify(module, entry), targets.host())
    except Exception as error:
        if numba.version_info.short < _UNTESTED_NUMBA:
            raise
        message = f"{need}, and cannot with Numba {numba.__version__}: {advice}"
        raise RuntimeError(message) from error


@functools.cache
def _announce() -> None:
    message = f"anyboost: compiling kernels on first use; they are kept in {cache.folder()}"
    print(message, file=sys.stderr)


if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit the locks, held for ever.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
