"""A builder of ONNX graphs whose own names never clash with the user's."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from anyboost.features.base import TextInGraph
from anyboost.utils.arrays import Array

try:
    from onnx import TensorProto, helper, numpy_helper
except ImportError as error:
    raise ImportError(
        'exporting needs the onnx package: in the clone, run pip install ".[onnx]"'
    ) from error

DOUBLE, INT64, STRING = TensorProto.DOUBLE, TensorProto.INT64, TensorProto.STRING

_ML = "ai.onnx.ml"
_OPSETS = {"": 21, _ML: 5}  # 5 is the first whose trees give doubles
_RUNTIME = "com.microsoft"  # ONNX itself can neither hash a string nor split it into characters
_DOMAINS = {
    "LabelEncoder": _ML,
    "TreeEnsemble": _ML,
    "Tokenizer": _RUNTIME,
    "MurmurHash3": _RUNTIME,
}
_MOST_BYTES = 2**31 - 1


class Graph:
    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)
        self.texts: dict[int, TextInGraph] = {}
        opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items()]
        self.model = helper.make_model(
            helper.make_graph([], "anyboost", [], []),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name="anyboost",
        )
        self._graph, self._bytes = self.model.graph, 0

    def free_name(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def input(self, name: str, kind: int, width: int) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, kind, ["rows", width]))
        return name

    def output(self, name: str, value: str, dtype: Any, *shape: int) -> None:
        name, kind = self.free_name(name), helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.node.append(helper.make_node("Identity", [value], [name], name))
        self._graph.output.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))

    def constant(self, value: Any) -> str:
        name = self.free_name(f"constant{len(self._taken)}")
        self._keep(self._graph.initializer, numpy_helper.from_array(np.asarray(value), name))
        return name

    def add(self, operator: str, *inputs: Any, results: int = 1, **attributes: Any) -> str:
        """Add a node; return its name, which its first result shares. Values become constants."""
        names = [one if isinstance(one, str) else self.constant(one) for one in inputs]
        outputs = [self.free_name(f"{operator}{len(self._taken)}") for _ in range(results)]
        for key, value in attributes.items():
            if isinstance(value, np.ndarray):
                attributes[key] = numpy_helper.from_array(value)
        domain = _DOMAINS.get(operator)
        if domain == _RUNTIME:
            # ONNX cannot infer this result's type, and the checker of 1.17 crashes without one.
            kind = STRING if operator == "Tokenizer" else TensorProto.UINT32
            self._graph.value_info.append(helper.make_tensor_value_info(outputs[0], kind, None))
            if len(self.model.opset_import) == len(_OPSETS):
                self.model.opset_import.append(helper.make_opsetid(_RUNTIME, 1))
        node = helper.make_node(operator, names, outputs, outputs[0], domain=domain, **attributes)
        self._keep(self._graph.node, node)
        return outputs[0]

    def look_up(self, given: str, keys: Array, values: Array, default: int) -> str:
        """Return the whole number that each value has among the keys, or else the default."""
        tensors: dict[str, Any] = {"keys_tensor": keys, "values_tensor": values}
        return self.add("LabelEncoder", given, default_tensor=np.array([default]), **tensors)

    def smallest(self, values: str, count: int) -> str:
        """Return the places of each row's least values, ascending. A tie goes to the earlier."""
        self.add("TopK", values, [count], results=2, largest=0)
        return self._graph.node[-1].output[1]

    def side_by_side(self, parts: list[str]) -> str:
        return parts[0] if len(parts) == 1 else self.add("Concat", *parts, axis=1)

    def flatten(self, column: str) -> str:
        return self.add("Squeeze", column, [1])

    def column(self, matrix: str, place: int) -> str:
        return self.add("Gather", matrix, [place], axis=1)

    def _keep(self, where: Any, part: Any) -> None:
        self._bytes += part.ByteSize() + 8
        if self._bytes > _MOST_BYTES:
            raise ValueError("the model is over ONNX's limit of 2 GB: fit fewer or smaller trees")
        where.append(part)
