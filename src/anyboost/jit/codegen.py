"""LLVM IR to object code, for this machine's CPU or for those that a wheel serves.

The IR is the same for every CPU; only `emit` knows the target.
"""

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

# What a kernel may call in the C library, which every Python process has loaded.
_C_LIBRARY = {"exp", "exp2", "expm1", "log", "log1p", "log2", "log10", "pow", "erf", "erfc", "tanh"}
_C_LIBRARY |= {"sin", "cos", "sched_yield", "SwitchToThread"}


class Target(NamedTuple):
    """An LLVM target: system and architecture, CPU, and features beyond that CPU's own."""

    triple: str
    cpu: str
    features: str = ""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_avx512(self) -> bool:
        return self.cpu == AVX512 or {f"+{name}" for name in _V4} <= set(self.features.split(","))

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
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple(triple).create_target_machine(
            self.cpu, self.features, opt=3, reloc=relocation, codemodel="jitdefault", jit=True
        )


def levels(triple: str) -> list[Target]:
    """Return the targets that a wheel holds, fastest first. The last suits any such CPU."""
    baseline = Target(triple, "generic")
    return [Target(triple, cpu) for cpu in _X86_LEVELS] if baseline.is_x86 else [baseline]


def runnable(triple: str, features: set[str]) -> list[Target]:
    """Return those of `levels` that use no instruction beyond these features."""
    return [level for level in levels(triple) if _X86_LEVELS.get(level.cpu, set()) <= features]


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


def _platform_functions(target: Target) -> str:
    """Return the intrinsics that differ between platforms."""
    if target.is_x86:
        hint, declared = "@llvm.x86.sse2.pause()", "@llvm.x86.sse2.pause()"
    elif "aarch64" in target.name:
        hint, declared = "@llvm.aarch64.hint(i32 1)", "@llvm.aarch64.hint(i32)"  # YIELD
    else:
        hint, declared = "@llvm.donothing()", "@llvm.donothing()"
    reschedule = "@SwitchToThread()" if target.system == "windows" else "@sched_yield()"
    words, name = "<16 x i32>", "@llvm.x86.avx512.vpermi2var.d.512"
    operands = f"({words} %low, {words} %places, {words} %high)"
    permuted = f"call {words} {name}{operands}" if target.has_avx512 else f"freeze {words} undef"
    return f"""
        declare {words} {name}{operands}
        define linkonce_odr i64 @anyboost.can_permute() alwaysinline {{
            ret i64 {int(target.has_avx512)}
        }}
        define linkonce_odr {words} @anyboost.permute{operands} alwaysinline {{
            %picked = {permuted}
            ret {words} %picked
        }}
        declare void {declared}
        declare i32 {reschedule}
        define linkonce_odr void @anyboost.pause() alwaysinline {{ call void {hint} ret void }}
        define linkonce_odr void @anyboost.yield() alwaysinline {{ call i32 {reschedule} ret void }}
    """


def _retarget(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return module


def _passes(machine: llvm.TargetMachine, level: int, unroll: bool = True) -> llvm.PassBuilder:
    options = llvm.create_pipeline_tuning_options(speed_level=level)
    options.loop_vectorization, options.slp_vectorization = True, False
    options.loop_unrolling = unroll
    return llvm.create_pass_builder(machine, options)


def simplify(module: llvm.ModuleRef, entry: str) -> llvm.ModuleRef:
    """Do the cheap work that all targets share, which turns Numba's variables into registers."""
    machine = levels(module.triple)[-1].machine()
    for function in module.functions:
        if not function.is_declaration:
            passes = llvm.create_new_function_pass_manager()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.run(function, _passes(machine, 1))
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != entry and not value.name.startswith("llvm."):
            value.linkage = "internal"
    return module


def emit(simplified: llvm.ModuleRef, target: Target) -> bytes:
    """Vectorise a copy of the module for a target, and return its object file."""
    machine = target.machine()
    module = _retarget(simplified.clone(), machine)
    module.link_in(_retarget(llvm.parse_assembly(_platform_functions(target)), machine))
    # Unrolling is slow to compile, and few machines run the x86-64 baseline.
    passes = _passes(machine, 3, unroll=target.cpu != "x86-64")
    passes.getModulePassManager().run(module, passes)
    for value in (*module.functions, *module.global_variables):
        # LLVM's linker would end the process on meeting a symbol that it cannot find.
        name = value.name
        if value.is_declaration and not name.startswith("llvm.") and name not in _C_LIBRARY:
            raise TypeError(f"a kernel may not use {name}, which is not a known C function")
    return machine.emit_object(module)
