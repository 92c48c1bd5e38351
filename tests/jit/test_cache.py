"""Cached code is used again, and never for a kernel that has changed."""

import importlib.util
import sys

import numba
import numpy as np
import pytest

from anyboost.jit import loader, numba_backend

SOURCE = """
from typing import NamedTuple
import numpy as np
from anyboost.jit.extending import INT64, Byte, Emitter, Int64, intrinsic
from anyboost.jit.kernel import inline, kernel

STEP, TABLE, PAIR = 10, np.array([0, 200]), (0, 3000)

def constant():
    return INT64(40000)

@intrinsic
def emitted(emit: Emitter, number: Int64) -> Int64:
    return emit.builder.add(constant(), emit.builder.zext(number, INT64))

@inline
def helper(extra=500000):
    return STEP + TABLE[1] + PAIR[1] + emitted(256) + extra

@kernel
def fill(task, out):
    out[0] = helper() + 1  # a comment
"""
TOTAL = 543467


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYBOOST_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    path = tmp_path / "edited.py"
    path.write_text(SOURCE)
    return path


def imported(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def result(module):
    out = np.zeros(1, np.int64)
    module.fill(out)()
    return out[0]


def cached_files():
    return [path for path in loader.folder().rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ("+ 1 ", "+ 2 ", 1),
        ("= 10,", "= 20,", 10),
        ("200", "300", 100),
        ("3000", "4000", 1000),
        ("40000", "50000", 10000),
        ("number: Int64", "number: Byte", -256),
        ("500000", "600000", 100000),
    ],
    ids=["kernel", "number", "array", "tuple", "intrinsic", "annotation", "default"],
)
def test_an_edit_while_python_runs_takes_effect_at_the_next_import(source, old, new, change):
    before = imported(source)
    source.write_text(SOURCE.replace(old, new))
    assert result(before) == TOTAL
    assert result(imported(source)) == TOTAL + change


def test_comments_and_line_numbers_do_not_matter(source, monkeypatch):
    result(imported(source))
    source.write_text("\n\n" + SOURCE.replace("a comment", "another"))
    monkeypatch.delattr(numba_backend, "lower")
    assert result(imported(source)) == TOTAL


def test_code_from_an_edited_compiler_is_not_kept(source, monkeypatch):
    monkeypatch.setattr(loader, "hash_compiler", lambda: "edited")
    assert result(imported(source)) == TOTAL
    assert not cached_files()


def test_a_damaged_file_is_replaced(source):
    result(imported(source))
    (path,) = cached_files()
    path.write_bytes(path.read_bytes()[:-1])
    assert loader.read(path) is None
    assert result(imported(source)) == TOTAL
    assert loader.read(path)


def test_no_folder_needs_to_be_writable(source, monkeypatch):
    monkeypatch.setenv("ANYBOOST_CACHE_DIR", str(source / "under a file"))
    assert result(imported(source)) == TOTAL


def test_compiling_is_announced_by_the_first_process_only(source, capsys):
    for value in "12":
        loader._announce.cache_clear()
        source.write_text(SOURCE.replace("+ 1 ", f"+ {value} "))
        result(imported(source))
    assert len(cached_files()) == 2
    assert capsys.readouterr().err.count("compiling kernels") == 1


def test_a_disabled_jit_is_named_if_compiling_is_needed(source, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(numba.config, "DISABLE_JIT", 1)
        with pytest.raises(RuntimeError, match=r"edited\.fill.*unset NUMBA_DISABLE_JIT"):
            result(imported(source))
    result(imported(source))
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    assert result(imported(source)) == TOTAL


def test_a_numba_that_is_absent_or_does_not_work_gets_advice(source, monkeypatch):
    monkeypatch.setattr(numba, "__version__", "9.1.0")
    monkeypatch.setattr(numba, "version_info", numba.version_info._replace(short=(9, 1)))
    monkeypatch.delattr(numba_backend, "_dispatcher")
    with pytest.raises(RuntimeError, match=r"with Numba 9\.1\.0: run `pip install 'numba"):
        result(imported(source))
    monkeypatch.setitem(sys.modules, "numba", None)
    with pytest.raises(ImportError, match=r"needs Numba.*`pip install 'numba"):
        result(imported(source))
