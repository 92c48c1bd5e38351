"""What inline functions and intrinsics are written with. Importing it does not import Numba.

An intrinsic is a function that emits LLVM IR. It takes an `Emitter` and its arguments' values.
Its annotations, from those below, say what type a kernel converts each argument to, and gets back.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from llvmlite import ir

from anyboost.utils.lazy import LazyModule

cgutils = LazyModule("numba.core.cgutils")  # whose first use imports Numba

INT32, INT64 = ir.IntType(32), ir.IntType(64)
ENTRY_POINT = ir.FunctionType(INT64, [INT64] * 4)
VECTOR_BYTES = 64
BYTES = ir.VectorType(ir.IntType(8), VECTOR_BYTES)

Byte = Annotated[ir.Value, "uint8"]
Int64 = Annotated[ir.Value, "int64"]
Float32 = Annotated[ir.Value, "float32"]
Float64 = Annotated[ir.Value, "float64"]
# It stays in registers, and is 512 bits to `&`, `|` and `^`, 8 floats to `+`, and else `BYTES`.
Vector = Annotated[ir.Value, "vector"]
AsGiven = Annotated[ir.Value, "given"]  # an argument that keeps its type, such as an array
Common = Annotated[ir.Value, "common"]  # the type that holds all the arguments
LikeFirst = Annotated[ir.Value, "first"]  # the type of the first argument
Pointer = Annotated[ir.Value, "pointer"]  # to an element of the first argument


class CompiledFunction:
    """A function that only kernels can call. `numba_backend` teaches Numba its subclasses."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.function = function

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        raise TypeError(f"{self.function.__name__} can be called only from a kernel")


class Inline(CompiledFunction):
    """A helper in Python, which is compiled into the kernels that call it."""

    reassociate = False


class Reduction(Inline):
    """A helper whose sums are exact in any order, so that LLVM may reorder and vectorise them."""

    reassociate = True


class Intrinsic(CompiledFunction):
    """A function written in LLVM IR."""


intrinsic = Intrinsic


@dataclass
class Emitter:
    """Emits one call of an intrinsic. It holds Numba's context and the arguments' Numba types."""

    context: Any
    builder: ir.IRBuilder
    types: Sequence[Any]

    def element(self, array: ir.Value, index: ir.Value) -> ir.Value:
        """Return a pointer to a flat index of a contiguous array, which is the first argument."""
        fields = self.context.make_array(self.types[0])(self.context, self.builder, array)
        return self.builder.gep(fields.data, [index])

    def load(self, address: ir.Value, kind: ir.Type, align: int) -> ir.Value:
        return self.builder.load(self.builder.bitcast(address, kind.as_pointer()), align=align)

    def store(self, value: ir.Value, address: ir.Value, align: int) -> None:
        address = self.builder.bitcast(address, value.type.as_pointer())
        self.builder.store(value, address, align=align)

    def vector(self, values: Sequence[ir.Value]) -> ir.Value:
        """Return a SIMD vector of these values."""
        vector = ir.VectorType(values[0].type, len(values))(ir.Undefined)
        for place, value in enumerate(values):
            vector = self.builder.insert_element(vector, value, INT32(place))
        return vector

    def broadcast(self, value: ir.Value, width: int) -> ir.Value:
        """Return a SIMD vector of `width` copies of the value."""
        empty = ir.VectorType(value.type, width)(ir.Undefined)
        first = self.builder.insert_element(empty, value, INT32(0))
        return self.builder.shuffle_vector(first, empty, ir.VectorType(INT32, width)(None))

    def shuffle(self, first: ir.Value, second: ir.Value, places: Iterable[int]) -> ir.Value:
        """Return a vector of the elements at these places, among those of two vectors."""
        listed = list(places)
        return self.builder.shuffle_vector(first, second, ir.VectorType(INT32, len(listed))(listed))

    def cases(self, value: ir.Value, choices: Iterable[int]) -> Iterator[int]:
        """Emit a switch: what the caller emits for each choice runs if the value is that."""
        builder = self.builder
        done = builder.append_basic_block("done")
        switch = builder.switch(value, done)
        for choice in choices:
            case = builder.append_basic_block(f"case{choice}")
            switch.add_case(INT64(choice), case)
            builder.position_at_end(case)
            yield choice
            builder.branch(done)
        builder.position_at_end(done)

    def call(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        """Call an LLVM intrinsic or an external function."""
        declared = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, declared, name)
        return self.builder.call(function, arguments)

    def prefetch(self, address: ir.Value, cache_level: int) -> None:
        address = self.builder.bitcast(address, cgutils.voidptr_t)
        read, locality, data = INT32(0), INT32(4 - cache_level), INT32(1)
        self.call("llvm.prefetch.p0", ir.VoidType(), address, read, locality, data)
