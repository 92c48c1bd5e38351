"""A wheel's code is used where it fits the source and the CPU, and nowhere else."""

import importlib.metadata
import json
import runpy
import shutil
import subprocess
import sys

import pytest
from llvmlite import binding as llvm
from support import workout
from support.paths import PACKAGE, ROOT, environment, run_python

from anyboost.jit import codegen, loader, precompile, signatures

LINE = "anyboost.parallel.sums.find_peaks(float64[:, ::1], float64[:, ::1])"
PEAK = """
import sys
sys.path.insert(0, sys.argv[1])
import numpy as np
from anyboost.parallel.sums import find_peaks
out = np.zeros((1, 1))
find_peaks(np.array([[1.0, -3.0]]), out)()
print(out.item(), "compiled" if "numba" in sys.modules else "loaded")
"""
X86 = "x86_64-unknown-linux-gnu"

from_a_wheel = pytest.mark.skipif(not loader.PRECOMPILED.is_dir(), reason="needs a wheel")


def build(clone, **variables):
    """Return the unpacked files of a wheel that is built with only one kernel on its list."""
    pytest.importorskip("hatchling")
    ignore = shutil.ignore_patterns("precompiled")
    shutil.copytree(PACKAGE, clone / "src" / "anyboost", ignore=ignore)
    (clone / "src" / "anyboost" / "jit" / signatures.LIST.name).write_text(LINE)
    for name in "pyproject.toml", "hatch_build.py", "README.md", "LICENSE":
        shutil.copy(ROOT / name, clone)
    command = [sys.executable, "-c", "import hatch_build; hatch_build.build_wheel('.')"]
    subprocess.run(command, cwd=clone, env=environment(**variables), check=True)
    shutil.unpack_archive(*clone.glob("*.whl"), clone / "unpacked", "zip")
    return clone / "unpacked"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(tmp_path_factory.mktemp("clone"), ANYBOOST_WHEEL_TRIPLE="host")


@pytest.fixture
def installed(built, tmp_path):
    return shutil.copytree(built / "anyboost", tmp_path / "anyboost")


def peak(package, **variables):
    unwritable = package / "__init__.py" / "cache"
    return run_python(PEAK, package.parent, ANYBOOST_CACHE_DIR=unwritable, **variables).split()


def test_precompiled_code_needs_neither_numba_nor_a_cache(installed):
    assert peak(installed) == peak(installed, NUMBA_CPU_NAME="generic") == ["3.0", "loaded"]


def test_an_install_holds_one_level_and_compiles_for_any_other_cpu(tmp_path):
    package = build(tmp_path) / "anyboost"
    [level] = (package / "jit" / "precompiled").iterdir()
    assert peak(package) == ["3.0", "loaded"]
    is_baseline = level.name == codegen.host_levels()[-1].name
    assert peak(package, NUMBA_CPU_NAME="generic") == [
        "3.0",
        "loaded" if is_baseline else "compiled",
    ]


def test_no_extra_asks_an_index_for_anyboost(built):
    needs = importlib.metadata.Distribution.at(*built.glob("*.dist-info")).requires
    assert any(need.startswith("matplotlib") and "'shap'" in need for need in needs)
    assert not any(need.startswith("anyboost") for need in needs)


@pytest.mark.skipif(sys.platform != "linux", reason="needs prctl")
def test_forbidden_executable_memory_is_an_error(installed):
    # This is PR_SET_MDWE, which systemd's MemoryDenyWriteExecute sets.
    forbid = "import ctypes, sys\nif ctypes.CDLL(None).prctl(65, 1, 0, 0, 0): sys.exit(77)"
    command = [sys.executable, "-c", forbid + PEAK, installed.parent]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("needs Linux 6.3")
    assert done.returncode == 1 and "may not make memory executable" in done.stderr


def test_bounds_checks_are_never_precompiled(installed):
    assert peak(installed, NUMBA_BOUNDSCHECK=1) == ["3.0", "compiled"]


def test_an_edited_helper_in_another_file_is_compiled_afresh(installed):
    helpers = installed / "jit" / "kernel.py"
    whole_share = "size * (task.number + 1) // task.total"
    helpers.write_text(helpers.read_text().replace(whole_share, "1"))
    assert peak(installed) == ["1.0", "compiled"]


def test_lines_that_no_longer_fit_are_skipped_with_a_word(capsys, monkeypatch):
    monkeypatch.delenv(signatures.LOG_VARIABLE)
    stale = [LINE.replace("find_peaks", "gone"), LINE.replace("float64[:, ::1]", "int")]
    precompile.compile_lines(loader.load, [*stale, LINE])
    said = capsys.readouterr().err
    assert [line in said for line in (*stale, LINE)] == [True, True, False]


def test_a_level_needs_every_feature_that_the_psabi_lists_for_it():
    def cpus(features, triple=X86):
        return [level.cpu for level in codegen.runnable(triple, features)]

    v2 = {"cx16", "sahf", "popcnt", "crc32", "sse3", "ssse3", "sse4.1", "sse4.2"}
    v3 = v2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
    v4 = v3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
    assert cpus(v4) == ["x86-64-v4", "x86-64-v3", "x86-64"]
    for lacking in v4:
        assert cpus(v4 - {lacking}) == ["x86-64-v3"] * (lacking not in v3) + ["x86-64"]
    assert cpus(set(), "arm64-apple-darwin") == ["generic"]
    if codegen.host().is_x86:  # the names are LLVM's
        assert v4 <= set(llvm.get_host_cpu_features())


@pytest.mark.parametrize(
    ("triple", "tag", "folder"),
    [
        (X86, "manylinux_2_17_x86_64", "linux-x86_64-x86-64"),
        ("aarch64-conda-linux-gnu", "manylinux_2_17_aarch64", "linux-aarch64-generic"),
        ("x86_64-alpine-linux-musl", "musllinux_1_1_x86_64", "linux-x86_64-x86-64"),
        ("arm64-apple-darwin23.6.0", "macosx_11_0_arm64", "macos-aarch64-generic"),
        ("x86_64-pc-windows-msvc", "win_amd64", "windows-x86_64-x86-64"),
    ],
)
def test_a_wheel_is_tagged_for_its_platform(triple, tag, folder):
    pytest.importorskip("hatchling")
    assert runpy.run_path(str(ROOT / "hatch_build.py"))["platform_tag"](triple) == tag
    assert codegen.levels(triple)[-1].name == folder


@from_a_wheel
@pytest.mark.parametrize("cpu", ["", "generic"], ids=["fastest", "baseline"])
def test_the_wheel_gives_the_same_models_without_compiling(cpu, tmp_path):
    code = """
import json, sys, support.workout
from anyboost.jit.precompile import missing
print(json.dumps([support.workout.run(), missing(), "numba" in sys.modules]))
"""
    printed = run_python(code, NUMBA_CPU_NAME=cpu, ANYBOOST_CACHE_DIR=tmp_path)
    assert json.loads(printed) == [workout.run(), [], False]


def test_a_process_that_compiles_only_one_modules_kernels_skips_none():
    code = """if True:
        from anyboost.jit import precompile, signatures
        lines = [line for line in signatures.read() if "._predict_rows(" in line]
        compiled = []
        precompile.compile_lines(compiled.append, lines)
        print(len(compiled) == len(lines) > 0)
    """
    assert run_python(code) == "True\n"
