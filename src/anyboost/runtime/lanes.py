"""A vector of 256 bytes that stays in registers. LLVM splits it to suit any CPU."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import models, register_model

from anyboost.runtime.intrinsics import element, intrinsic, spread

LANES = 256


class _Vector(types.Type):
    def __init__(self, bits: int) -> None:
        self.lowered = ir.VectorType(ir.IntType(bits), LANES)
        super().__init__(f"lanes{bits}")


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, kind.lowered)


_BYTES, _FLAGS, _BYTE = _Vector(8), _Vector(1), types.uint8


def _spread(builder: Any, byte: Any) -> Any:
    return spread(builder, byte, LANES)


@intrinsic
def lanes_of(typing: Any, byte: Any) -> Any:
    return _BYTES(_BYTE), lambda _, builder, __, values: _spread(builder, values[0])


@intrinsic
def load_lanes(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = element(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, _BYTES.lowered.as_pointer()), align=1)

    return _BYTES(array, index), generate


@intrinsic
def store_lanes(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = element(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, _BYTES.lowered.as_pointer()), align=1)

    return types.void(array, index, _BYTES), generate


@intrinsic
def exceed(typing: Any, lanes: Any, shift: Any, mask: Any, limit: Any) -> Any:
    """Where `((lanes + shift) & mask) > limit`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shifts, masks, limits = (_spread(builder, byte) for byte in arguments[1:])
        kept = builder.and_(builder.add(arguments[0], shifts), masks)
        return builder.icmp_unsigned(">", kept, limits)

    return _FLAGS(_BYTES, _BYTE, _BYTE, _BYTE), generate


@intrinsic
def replace(typing: Any, lanes: Any, where: Any, old: Any, new: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        equal = builder.icmp_unsigned("==", arguments[0], _spread(builder, arguments[2]))
        chosen = builder.and_(equal, arguments[1])
        return builder.select(chosen, _spread(builder, arguments[3]), arguments[0])

    return _BYTES(_BYTES, _FLAGS, _BYTE, _BYTE), generate


@intrinsic
def raise_bit(typing: Any, lanes: Any, where: Any, bit: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        raised = builder.add(arguments[0], _spread(builder, arguments[2]))
        return builder.select(arguments[1], raised, arguments[0])

    return _BYTES(_BYTES, _FLAGS, _BYTE), generate
