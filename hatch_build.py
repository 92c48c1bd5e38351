"""The build backend: Hatchling, with a hook that compiles the kernels into the wheel.

An install compiles only for this machine's CPU. `ANYBOOST_WHEEL_TRIPLE` asks for every CPU of a
platform, such as `x86_64-pc-windows-msvc`, or `host` for this one.
"""

import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import hatchling.build
from hatchling.build import *  # noqa: F403 (the other hooks of PEP 517 and PEP 660)
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    """Compiling imports the package, with a Numba that is known to work."""
    project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
    needed = project["dependencies"] + project["optional-dependencies"]["compile"]
    return hatchling.build.get_requires_for_build_wheel(config_settings) + needed


def platform_tag(triple: str) -> str:
    machine = triple.partition("-")[0]
    if "windows" in triple:
        return "win_amd64" if machine == "x86_64" else "win_arm64"
    if "apple" in triple:
        return "macosx_11_0_" + machine.replace("aarch64", "arm64")
    # The kernels link to no library. They call only the C functions that `jit/codegen.py` allows,
    # by name and without a version, and every C library that these tags admit has those.
    standard = "musllinux_1_1" if "musl" in triple else "manylinux_2_17"
    return f"{standard}_{machine.replace('powerpc', 'ppc')}"


class PrecompileHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        from llvmlite.binding import get_process_triple

        named = os.environ.get("ANYBOOST_WHEEL_TRIPLE")
        triple = named if named and named != "host" else get_process_triple()
        self._objects = tempfile.TemporaryDirectory()
        # Settings such as NUMBA_BOUNDSCHECK must not reach the wheel.
        variables = {name: value for name, value in os.environ.items() if name[:6] != "NUMBA_"}
        subprocess.run(
            [sys.executable, "-m", "anyboost.jit.precompile", self._objects.name]
            + [triple] * bool(named),
            cwd=Path(self.root, "src"),
            env=variables | {"PYTHONSAFEPATH": ""},  # so that the package is found in `cwd`
            check=True,
        )
        build_data["force_include"][self._objects.name] = "anyboost/jit/precompiled"
        # The kernels never call Python, so one wheel serves all its versions.
        build_data.update(pure_python=False, tag=f"py3-none-{platform_tag(triple)}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if version != "editable":
            self._objects.cleanup()
