"""Sums of eight single-precision numbers at once. LLVM leaves loops this short unvectorised."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from anyboost.runtime.intrinsics import intrinsic

SINGLES = 8
_VECTOR, _INDEX = ir.VectorType(ir.FloatType(), SINGLES), ir.IntType(32)


def _adding(addend: Callable[[Any, Any, Any], Any]) -> Any:
    """Code that adds a function of the values at one pointer, and of a factor, at another."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = (builder.bitcast(place, _VECTOR.as_pointer()) for place in arguments[:2])
        first = builder.insert_element(_VECTOR(ir.Undefined), arguments[2], _INDEX(0))
        factors = builder.shuffle_vector(first, first, ir.VectorType(_INDEX, SINGLES)(None))
        added = addend(builder, builder.load(source, align=4), factors)
        builder.store(builder.fadd(builder.load(target, align=4), added), target, align=4)

    return generate


def _variances(builder: Any, values: Any, factors: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR])
    absolute = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fabs.v{SINGLES}f32")
    sizes = builder.call(absolute, [values])
    return builder.fmul(sizes, builder.fsub(_VECTOR([1.0] * SINGLES), builder.fmul(sizes, factors)))


@intrinsic
def add_multiples(typing: Any, target: Any, source: Any, factor: Any) -> Any:
    """target += source * factor"""
    product = _adding(lambda builder, values, factors: builder.fmul(values, factors))
    return types.void(target, source, types.float32), product


@intrinsic
def add_variances(typing: Any, target: Any, source: Any, factor: Any) -> Any:
    """target += |source| * (1 - |source| * factor)"""
    return types.void(target, source, types.float32), _adding(_variances)
