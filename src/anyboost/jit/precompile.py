"""Ahead-of-time compilation of every listed signature, on several processes.

Building a wheel runs `python -m anyboost.jit.precompile FOLDER`, which compiles for this CPU. With
an LLVM triple as well, such as `aarch64-unknown-linux-gnu`, it compiles for all that platform's.
"""

import functools
import gc
import itertools
import multiprocessing
import re
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import joblib

from anyboost.jit import codegen, loader, signatures
from anyboost.jit.signatures import Signature

_MOST_PROCESSES = 8  # each takes several hundred megabytes
# To keep the build short, only kernels that are written for wide vectors get AVX-512 code.
_WIDE_SIMD = re.compile(r"<64 x i8>|<16 x double>|llvm\.loop\.interleave\.count")


def write_objects(signature: Signature, folder: Path, triple: str | None) -> None:
    """Write a signature's object file for each CPU level of a platform, or for this CPU's."""
    from anyboost.jit import numba_backend

    key = loader.source_key(signature)
    module = codegen.simplify(numba_backend.lower(signature, key), key)
    levels = codegen.levels(triple) if triple else codegen.host_levels()
    if not _WIDE_SIMD.search(str(module)):
        levels = [level for level in levels if level.cpu != codegen.AVX512]
    for level in levels if triple else levels[:1]:
        loader.write(folder / level.name / key, codegen.emit(module, level))


def compile_lines(compile_one: Callable[[Signature], object], lines: list[str]) -> None:
    """Compile the signatures that still fit the source. A fit compiles whatever is then missing."""
    # With the whole list, as a line may name a record that its own module does not import.
    parsed = signatures.parse(signatures.read() + lines)
    for line in lines:
        try:
            if line in parsed:
                compile_one(parsed[line])
                continue
        except Exception as error:
            if type(error).__name__ != "TypingError":  # Numba's, which may be impossible to import
                raise
        print(f"anyboost: skipping {line}; run `make signatures`", file=sys.stderr)


def missing() -> list[str]:
    """Return the listed signatures that neither the wheel nor the cache holds."""
    listed = signatures.parse(signatures.read())
    return [line for line, signature in listed.items() if not loader.is_compiled(signature)]


def compile_all(compile_one: Callable[[Signature], object], lines: list[str]) -> Iterator[int]:
    """Do `compile_lines` on several processes. Yields how many are done, from time to time."""
    # A module's kernels stay together, as they share helpers that a process lowers only once.
    groups = itertools.groupby(lines, lambda line: line.partition("(")[0].rpartition(".")[0])
    # Long lines are a fair sign of slow kernels, which should not be left until last.
    batches = sorted((list(group) for _, group in groups), key=lambda batch: -len("".join(batch)))
    processes = min(joblib.cpu_count(), _MOST_PROCESSES)
    # Most of the compiler's objects live on, so looking for garbage among them only takes time.
    executor = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), gc.disable)
    try:
        work = functools.partial(compile_lines, compile_one)
        finished = zip(batches, executor.map(work, batches), strict=True)
        yield from itertools.accumulate(len(batch) for batch, _ in finished)
    finally:
        executor.shutdown(cancel_futures=True)


def main(folder: str, triple: str | None = None) -> None:
    lines = signatures.read()
    write = functools.partial(write_objects, folder=Path(folder), triple=triple)
    for done in compile_all(write, lines):
        print(f"anyboost: compiled {done} of {len(lines)} kernels", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
