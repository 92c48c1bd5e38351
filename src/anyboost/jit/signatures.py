"""The types of a kernel's arguments: their layout in memory, and their spelling as text.

`signatures.txt` is the closed list of signatures that a wheel holds.
A line reads `anyboost.tree.grow.leaves.add_values(uint16[:, ::1], PLAN[::1], Bins(...), None)`.
Arrays are spelt as in Numba, where `::1` marks one that is contiguous. Named tuples and record
dtypes go by name, so a line stays right when their fields are renamed.
"""

import ast
import ctypes
import importlib
import os
import struct
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

# `None`, `int` or `float`; (dtype, dimensions, whether C-contiguous) for an array; or
# (class, *types of the fields) for a named tuple. Plain tuples are quick to build and hash.
Type: TypeAlias = type | tuple[Any, ...] | None

LIST = Path(__file__).with_name("signatures.txt")
LOG_VARIABLE = "ANYBOOST_SIGNATURE_LOG"

_SCALARS: dict[str, Type] = {"int": int, "float": float, "None": None}
_read_pointer = ctypes.c_ssize_t.from_address
# Where NumPy's C interface keeps an array's address. `array.ctypes.data` is ten times slower.
_DATA_FIELD = object.__basicsize__
_INT64, _FLOAT64 = struct.Struct("q"), struct.Struct("d")


class Task(NamedTuple):
    """A kernel's first argument: which part of the work it has, and on which thread."""

    number: int
    total: int
    worker: int


class Strided(np.ndarray):
    """Viewed as this class, an array has one type for kernels, whether or not it is contiguous."""


class Signature(NamedTuple):
    """A kernel's function with the types of its arguments after the `Task`: what is compiled."""

    function: Callable[..., None]
    types: tuple[Type, ...]

    @property
    def name(self) -> str:
        return f"{self.function.__module__}.{self.function.__qualname__}"


def pack(value: Any, block: list[int]) -> Type:
    """Append a value as 64-bit integers, as `numba_backend` unpacks them, and return its type."""
    if isinstance(value, np.ndarray):
        block.append(_read_pointer(id(value) + _DATA_FIELD).value)
        block += value.shape
        block += value.strides
        return value.dtype, value.ndim, value.flags.c_contiguous and type(value) is not Strided
    if isinstance(value, float):
        block += _INT64.unpack(_FLOAT64.pack(value))
        return float
    if value is None:
        return None
    if isinstance(value, tuple):
        return (type(value), *[pack(item, block) for item in value])
    block.append(int(value))
    return int


def read(path: Path = LIST) -> list[str]:
    return sorted(set(path.read_text(encoding="utf-8").splitlines()))


def log(signature: Signature) -> None:
    """Append one of the package's own signatures to the file that `LOG_VARIABLE` names, if any."""
    path = os.environ.get(LOG_VARIABLE)
    if path and signature.name.startswith("anyboost."):
        with open(path, "a", encoding="utf-8") as file:
            file.write(spell(signature) + "\n")


def spell(signature: Signature) -> str:
    return f"{signature.name}({', '.join(map(_spell_type, signature.types))})"


def _spell_type(declared: Type) -> str:
    if not isinstance(declared, tuple):
        return getattr(declared, "__name__", "None")
    if not isinstance(declared[0], np.dtype):
        return f"{declared[0].__name__}({', '.join(map(_spell_type, declared[1:]))})"
    dtype, dimensions, contiguous = declared
    name = dtype.name
    if dtype.names:
        dtypes = ((name, value) for name, value in records() if isinstance(value, np.dtype))
        name = min((name for name, value in dtypes if value == dtype), default="UNNAMED")
    axes = [":"] * (dimensions - 1) + ["::1" if contiguous else ":"]
    return f"{name}[{', '.join(axes)}]"


def records() -> Iterator[tuple[str, object]]:
    """Return the named tuples and record dtypes in the package's imported modules, by name."""
    modules = sys.modules.copy()  # another thread may be importing
    for module in [module for name, module in modules.items() if name.startswith("anyboost.")]:
        for name, value in vars(module).copy().items():
            if isinstance(value, np.dtype) or (
                isinstance(value, type) and issubclass(value, tuple)
            ):
                yield name, value


def parse(lines: Iterable[str]) -> dict[str, Signature]:
    """Return each line's signature. A line that no longer fits the source is left out."""
    functions = {line: _function(line.partition("(")[0]) for line in lines}
    named = dict(records())
    signatures = {}
    for line, function in functions.items():
        call = ast.parse(line, mode="eval").body
        assert isinstance(call, ast.Call)
        try:
            types = tuple(_parse_type(argument, named) for argument in call.args)
        except LookupError:
            continue
        if function is not None and function.__code__.co_argcount == 1 + len(types):
            signatures[line] = Signature(function, types)
    return signatures


def _function(name: str) -> FunctionType | None:
    module, _, kernel = name.rpartition(".")
    try:
        return getattr(getattr(importlib.import_module(module), kernel, None), "function", None)
    except ModuleNotFoundError as error:
        if not module.startswith(str(error.name)):
            raise
        return None


def _parse_type(node: ast.expr, named: dict[str, Any]) -> Type:
    if isinstance(node, ast.Call):
        named_tuple = named[ast.unparse(node.func)]
        if len(named_tuple._fields) != len(node.args):
            raise LookupError(named_tuple)
        return (named_tuple, *[_parse_type(field, named) for field in node.args])
    if isinstance(node, ast.Subscript):
        name, axes = ast.unparse(node.value), ast.unparse(node.slice)
        dtype = np.dtype(name) if name in np.sctypeDict else named[name]
        return dtype, axes.count(",") + 1, "::1" in axes
    return _SCALARS[ast.unparse(node)]
