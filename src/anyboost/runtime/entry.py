"""Compiles a kernel with a C entry point that reads its arguments from a block of words."""

import gc
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, compiler, compiler_machinery, lowering, typed_passes, types
from numba.np.arrayobj import populate_array

WORD = ir.IntType(64)
ENTRY = ir.FunctionType(WORD, [WORD] * 4)


def compile_entry(
    function: Callable[..., None], kinds: tuple[Any, ...], options: dict[str, Any]
) -> tuple[Any, str]:
    """The compiled library, and the name of its entry point."""
    signature = tuple(_numba_type(kind) for kind in kinds)
    dispatcher = numba.njit(pipeline_class=_Compiler, **options)(function)
    collecting = gc.isenabled()
    gc.disable()  # the compiler makes so many objects that collecting them is a fifth of its time
    try:
        dispatcher.compile(signature)
    finally:
        if collecting:
            gc.enable()
    result = dispatcher.overloads[signature]
    return result.library, result.fndesc.llvm_cfunc_wrapper_name


def _numba_type(kind: Any) -> types.Type:
    if not isinstance(kind, tuple):
        return {int: types.int64, float: types.float64, None: types.none}[kind]
    if isinstance(kind[0], np.dtype):
        return types.Array(numba.from_dtype(kind[0]), kind[1], kind[2])
    return types.BaseTuple.from_types([_numba_type(item) for item in kind[1:]], kind[0])


def _unpack(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    if kind == types.none:
        return context.get_dummy_value()
    if isinstance(kind, types.NamedTuple | types.NamedUniTuple):
        items = [_unpack(context, builder, item, words) for item in kind.types]
        return context.make_tuple(builder, kind, items)
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder)
        data = builder.inttoptr(next(words), array.data.type)
        shape = [next(words) for _ in range(kind.ndim)]
        strides = [next(words) for _ in range(kind.ndim)]
        size = context.get_abi_sizeof(context.get_data_type(kind.dtype))
        populate_array(array, data, shape, strides, WORD(size), meminfo=None)
        return array._getvalue()
    return builder.bitcast(next(words), context.get_value_type(kind))


class _Lower(lowering.Lower):
    def post_lower(self) -> None:
        super().post_lower()
        for block in self.function.blocks:
            if hasattr(block, "interleave_count"):  # see `intrinsics.interleave`
                count = ir.IntType(32)(block.interleave_count)
                hint = self.module.add_metadata(["llvm.loop.interleave.count", count])
                loop = ir.MDValue(self.module, [], str(len(self.module.metadata)))
                loop.operands = loop, hint  # LLVM wants a loop's node to start with itself
                block.terminator.set_metadata("llvm.loop", loop)

    def create_cfunc_wrapper(self) -> None:
        context, description = self.context, self.fndesc
        module = context.create_module("entry")
        callee = context.declare_function(module, description)
        entry = ir.Function(module, ENTRY, description.llvm_cfunc_wrapper_name)
        builder = ir.IRBuilder(entry.append_basic_block())
        block = builder.inttoptr(entry.args[0], WORD.as_pointer())
        stored = (builder.load(cgutils.gep(builder, block, i)) for i in itertools.count(1))
        words = itertools.chain(entry.args[1:], stored)
        arguments = [_unpack(context, builder, kind, words) for kind in description.argtypes]
        status, _ = context.call_conv.call_function(
            builder, callee, description.restype, description.argtypes, arguments
        )
        builder.ret(builder.zext(status.is_error, WORD))
        self.library.add_ir_module(module)
        # Inlining the body here would only have LLVM optimise and emit it twice.
        self.library.get_function(description.llvm_func_name).add_function_attribute("noinline")


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "anyboost_lowering"
    lowering_class = _Lower


class _Unfinished(codegen.JITCodeLibrary):
    """A helper is optimised and emitted as part of each kernel, so doing it alone is wasted."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _HelperLowering(typed_passes.NativeLowering):
    _name = "anyboost_helper_lowering"
    lowering_class = _Lower

    def run_pass(self, state: Any) -> bool:
        state.library = _Unfinished(state.targetctx.codegen(), state.func_id.func_qualname)
        # Numba wants a built-in function, but uses it only as a key. The context is a copy.
        state.targetctx.get_executable = lambda *_: object().__dir__
        return super().run_pass(state)


class _Compiler(compiler.CompilerBase):
    lowering_pass: Any = _Lowering

    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [
            (self.lowering_pass if stage is typed_passes.NativeLowering else stage, description)
            for stage, description in manager.passes
        ]
        manager.finalize()
        return [manager]


class HelperCompiler(_Compiler):
    lowering_pass = _HelperLowering
