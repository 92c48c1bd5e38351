"""Python to LLVM IR, by Numba. The only module that relies on Numba's private parts.

Numba types and lowers a kernel, but neither optimises nor runs it. In place of a Python wrapper it
gets a C entry point that reads its arguments from a job's block of memory.
"""

import functools
import gc
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any, get_args

import numba
import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import extending
from numba.core import cgutils, codegen, compiler, compiler_machinery, lowering, typed_passes, types
from numba.core.base import BaseContext
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.np.arrayobj import populate_array

from anyboost.jit.extending import BYTES, ENTRY_POINT, INT32, INT64, Emitter, Inline, Intrinsic
from anyboost.jit.signatures import Signature, Task, Type

_checked = False  # whether the kernel that is being lowered, with its helpers, checks bounds


def lower(signature: Signature, entry: str, checked: bool = False) -> llvm.ModuleRef:
    """Return a kernel's unoptimised IR, with an entry point of this name."""
    global _checked
    _checked = checked
    arguments = tuple(map(_numba_type, [(Task, int, int, int), *signature.types]))
    dispatcher = _dispatcher(signature.function, boundscheck=checked)
    collecting = gc.isenabled()
    gc.disable()  # the compiler makes so many objects that collecting them is a fifth of its time
    try:
        dispatcher.compile(arguments)
    finally:
        if collecting:
            gc.enable()
    result = dispatcher.overloads[arguments]
    module = result.library._final_module
    module.link_in(llvm.parse_assembly(str(_entry_point(result, entry))))
    # Inlined into the entry point, the body would lose what LLVM knows about its arguments.
    module.get_function(result.fndesc.llvm_func_name).add_function_attribute("noinline")
    return module


def _dispatcher(function: Callable[..., Any], **options: object) -> Dispatcher:
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit(pipeline_class=_IROnlyCompiler, error_model="numpy", **options)(function)


def _numba_type(declared: Type) -> types.Type:
    if not isinstance(declared, tuple):
        return types.none if declared is None else numba.typeof(declared())
    if isinstance(declared[0], np.dtype):
        dtype, dimensions, contiguous = declared
        return types.Array(numba.from_dtype(dtype), dimensions, "C" if contiguous else "A")
    return types.BaseTuple.from_types([_numba_type(item) for item in declared[1:]], declared[0])


# The entry point.


def _entry_point(result: compiler.CompileResult, name: str) -> ir.Module:
    context, description = result.target_context, result.fndesc
    module = context.create_module("entry")
    body = context.declare_function(module, description)
    entry = ir.Function(module, ENTRY_POINT, name)
    builder = ir.IRBuilder(entry.append_basic_block())
    block = builder.inttoptr(entry.args[0], INT64.as_pointer())
    stored = (builder.load(cgutils.gep(builder, block, i)) for i in itertools.count(1))
    values = itertools.chain(entry.args[1:], stored)
    arguments = [_unpack(context, builder, kind, values) for kind in description.argtypes]
    status, _ = context.call_conv.call_function(
        builder, body, description.restype, description.argtypes, arguments
    )
    builder.ret(builder.zext(status.is_error, INT64))
    return module


def _unpack(
    context: BaseContext, builder: ir.IRBuilder, kind: types.Type, values: Iterator[ir.Value]
) -> ir.Value:
    """Read back a value that `signatures.pack` stored."""
    if kind == types.none:
        return context.get_dummy_value()
    if isinstance(kind, types.NamedTuple | types.NamedUniTuple):
        items = [_unpack(context, builder, item, values) for item in kind.types]
        return context.make_tuple(builder, kind, items)
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder)
        data = builder.inttoptr(next(values), array.data.type)
        shape = [next(values) for _ in range(kind.ndim)]
        strides = [next(values) for _ in range(kind.ndim)]
        size = context.get_abi_sizeof(context.get_data_type(kind.dtype))
        populate_array(array, data, shape, strides, INT64(size), meminfo=None)
        return array._getvalue()
    return builder.bitcast(next(values), context.get_value_type(kind))


# Our lazy functions, as Numba's types.


@extending.typeof_impl.register(Inline)
def _type_of_inline(helper: Inline, _: object) -> types.Type:
    return types.Dispatcher(_inline_dispatcher(helper, _checked))


@functools.cache
def _inline_dispatcher(helper: Inline, checked: bool) -> Dispatcher:
    fastmath = {"reassoc"} if helper.reassociate else False
    return _dispatcher(helper.function, forceinline=True, fastmath=fastmath, boundscheck=checked)


@extending.typeof_impl.register(Intrinsic)
def _type_of_intrinsic(defined: Intrinsic, _: object) -> types.Type:
    return cpu_target.typing_context.resolve_value_type(_registered(defined))


@functools.cache
def _registered(defined: Intrinsic) -> object:
    """Make one of Numba's intrinsics, whose signature follows from the annotations of ours."""
    _, *annotations, result = defined.function.__annotations__.values()

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        return defined.function(Emitter(context, builder, signature.args), *values)

    @functools.wraps(defined.function)  # Numba reads the parameters' names
    def define(_: object, *passed: types.Type) -> Any:
        pairs = zip(annotations, passed, strict=True)
        arguments = [_annotated_type(annotation, passed, kind) for annotation, kind in pairs]
        return _annotated_type(result, passed, types.void)(*arguments), generate

    registered = extending.intrinsic(define)
    cpu_target.typing_context.refresh()
    return registered


def _annotated_type(annotation: object, passed: tuple[Any, ...], default: types.Type) -> types.Type:
    """Return the type that an intrinsic's annotation means, in a call with the `passed` types."""
    match get_args(annotation)[1:]:
        case ["vector"]:
            return _ByteVector("byte vector")
        case ["common"]:
            return cpu_target.typing_context.unify_types(*passed)
        case ["first"]:
            return passed[0]
        case ["pointer"]:
            return types.CPointer(passed[0].dtype)
        case [name] if name != "given":
            return getattr(types, name)
    return default


class _ByteVector(types.Type):
    """The type of a `Vector`."""


@extending.register_model(_ByteVector)
class _ByteVectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: object, kind: _ByteVector) -> None:
        super().__init__(manager, kind, BYTES)


def _define_operator(operation: Callable[[Any, Any], Any], instruction: str, view: ir.Type) -> None:
    """Make an operator on two `Vector`s one instruction, which takes them to be of this type."""

    def result(first: types.Type, second: types.Type) -> types.Type | None:
        return first if isinstance(first, _ByteVector) and first == second else None

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        operands = [builder.bitcast(value, view) for value in values]
        return builder.bitcast(getattr(builder, instruction)(*operands), BYTES)

    extending.type_callable(operation)(lambda _: result)
    extending.lower_builtin(operation, _ByteVector, _ByteVector)(generate)


_define_operator(operator.and_, "and_", BYTES)
_define_operator(operator.or_, "or_", BYTES)
_define_operator(operator.xor, "xor", BYTES)
_define_operator(operator.add, "fadd", ir.VectorType(ir.DoubleType(), BYTES.count // 8))


# A pipeline that stops at IR.


class _LowerWithLoopHints(lowering.Lower):
    def post_lower(self) -> None:
        super().post_lower()
        for block in self.function.blocks:
            if hasattr(block, "interleave_count"):
                count = INT32(block.interleave_count)
                hint = self.module.add_metadata(["llvm.loop.interleave.count", count])
                loop = ir.MDValue(self.module, [], str(len(self.module.metadata)))
                loop.operands = loop, hint  # LLVM wants a loop's node to start with itself
                block.terminator.set_metadata("llvm.loop", loop)


class _IROnlyLibrary(codegen.JITCodeLibrary):
    """Links the IR of a function and its callees, and leaves the rest to our `codegen`."""

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _IROnlyLowering(typed_passes.NativeLowering):
    _name = "anyboost_lowering"
    lowering_class = _LowerWithLoopHints

    def run_pass(self, state: Any) -> bool:
        state.library = _IROnlyLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        # Numba wants a built-in function, but uses it only as a key. The context is a copy.
        state.targetctx.get_executable = lambda *_: object().__dir__
        changed = super().run_pass(state)
        state.library.finalize()
        return changed


class _IROnlyCompiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[compiler_machinery.PassManager]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [
            (_IROnlyLowering if stage is typed_passes.NativeLowering else stage, description)
            for stage, description in manager.passes
        ]
        manager.finalize()
        return [manager]
