"""LLVM IR to object code. The IR is the same for every CPU; only `emit` knows the target."""

from llvmlite import binding as llvm

from anyboost.jit.targets import Target, levels

# What a kernel may call in the C library, which every Python process has loaded.
_C_LIBRARY = {"exp", "exp2", "expm1", "log", "log1p", "log2", "log10", "pow", "erf", "erfc", "tanh"}
_C_LIBRARY |= {"sin", "cos", "sched_yield", "SwitchToThread"}


def _platform_functions(target: Target) -> str:
    """Return the two intrinsics that differ between platforms."""
    if target.is_x86:
        hint, declared = "@llvm.x86.sse2.pause()", "@llvm.x86.sse2.pause()"
    elif "aarch64" in target.name:
        hint, declared = "@llvm.aarch64.hint(i32 1)", "@llvm.aarch64.hint(i32)"  # YIELD
    else:
        hint, declared = "@llvm.donothing()", "@llvm.donothing()"
    reschedule = "@SwitchToThread()" if target.system == "windows" else "@sched_yield()"
    return f"""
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
    """Do the work that all targets share: simplify each function, then inline the helpers."""
    machine = levels(module.triple)[-1].machine()
    for function in module.functions:
        if not function.is_declaration:
            passes = _passes(machine, 3)
            passes.getFunctionPassManager().run(function, passes)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != entry and not value.name.startswith("llvm."):
            value.linkage = "internal"
    passes = _passes(machine, 0)
    passes.getModulePassManager().run(module, passes)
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
