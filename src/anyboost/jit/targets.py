"""The CPUs that kernels are compiled for, and which of them this machine can stand in for."""

import functools
import os
from typing import NamedTuple

from llvmlite import binding as llvm

# The micro-architecture levels of the x86-64 psABI, with what each lets LLVM use.
_V2 = {"cx16", "sahf", "popcnt", "crc32", "sse3", "ssse3", "sse4.1", "sse4.2"}
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
AVX512 = "x86-64-v4"
_X86_LEVELS: dict[str, set[str]] = {AVX512: _V4, "x86-64-v3": _V3, "x86-64": set()}


class Target(NamedTuple):
    """An LLVM target: system and architecture, CPU, and features beyond that CPU's own."""

    triple: str
    cpu: str
    features: str = ""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def system(self) -> str:
        if "windows" in self.triple:
            return "windows"
        return "macos" if "apple" in self.triple else self.triple.split("-")[2]

    @property
    def name(self) -> str:
        architecture = self.triple.partition("-")[0].replace("arm64", "aarch64")
        return f"{self.system}-{architecture}-{self.cpu}"

    def machine(self) -> llvm.TargetMachine:
        """Set up as Numba's own is, for code that is linked in memory."""
        triple = self.triple
        if self.system == "windows" and os.name != "nt":
            triple += "-elf"  # LLVM's in-memory linker wants ELF there; on Windows llvmlite adds it
        relocation = {"x86": "static", "ppc": "pic", "pow": "pic"}.get(triple[:3], "default")
        _initialize()
        return llvm.Target.from_triple(triple).create_target_machine(
            self.cpu, self.features, opt=3, reloc=relocation, codemodel="jitdefault", jit=True
        )


@functools.cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def levels(triple: str) -> list[Target]:
    """Return the targets that a wheel holds, fastest first. The last suits any such CPU."""
    baseline = Target(triple, "generic")
    return [Target(triple, cpu) for cpu in _X86_LEVELS] if baseline.is_x86 else [baseline]


def runnable(triple: str, features: set[str]) -> list[Target]:
    """Return those of `levels` that use no instruction beyond these features."""
    return [level for level in levels(triple) if _X86_LEVELS.get(level.cpu, set()) <= features]


@functools.cache
def _host_features() -> dict[str, bool]:
    """Read the CPU's features. AVX counts only if the operating system saves its registers."""
    try:
        return dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot read them on every platform
        return {}


@functools.cache
def host() -> Target:
    """Return what compiling on demand aims at: this CPU, unless `NUMBA_CPU_NAME` names another."""
    triple, named = llvm.get_process_triple(), os.environ.get("NUMBA_CPU_NAME")
    if named:
        return levels(triple)[-1] if named == "generic" else Target(triple, named)
    flags = sorted(("+" if has else "-") + name for name, has in _host_features().items())
    return Target(triple, llvm.get_host_cpu_name(), ",".join(flags))


@functools.cache
def host_levels() -> list[Target]:
    """Return the levels whose precompiled code may run here, the fastest first."""
    usable = runnable(host().triple, {name for name, has in _host_features().items() if has})
    return [level for level in usable if level == host() or not os.environ.get("NUMBA_CPU_NAME")]
