"""A builder of ONNX graphs whose own names never clash with the user's."""

from collections.abc import Iterable
from typing import Any

import numpy as np

try:
    from onnx import TensorProto, helper, numpy_helper
except ImportError as error:
    raise ImportError(
        'exporting needs the onnx package: in the clone, run pip install ".[onnx]"'
    ) from error

DOUBLE, INT64, STRING = TensorProto.DOUBLE, TensorProto.INT64, TensorProto.STRING

_ML = "ai.onnx.ml"
_OPSETS = {"": 21, _ML: 5}  # 5 is the first whose trees give doubles
_ML_OPERATORS = ("LabelEncoder", "TreeEnsemble")
_MOST_BYTES = 2**31 - 1


class Graph:
    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)
        opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items()]
        self._model = helper.make_model(
            helper.make_graph([], "anyboost", [], []),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name="anyboost",
        )
        self._graph, self._bytes = self._model.graph, 0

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
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))

    def constant(self, value: Any) -> str:
        name = self.free_name(f"constant{len(self._taken)}")
        self._keep(self._graph.initializer, numpy_helper.from_array(np.asarray(value), name))
        return name

    def add(self, operator: str, *inputs: Any, results: int = 1, **attributes: Any) -> str:
        """A node, and the name of its first result. Inputs that are not names become constants."""
        names = [one if isinstance(one, str) else self.constant(one) for one in inputs]
        outputs = [self.free_name(f"{operator}{len(self._taken)}") for _ in range(results)]
        for key, value in attributes.items():
            if isinstance(value, np.ndarray):
                attributes[key] = numpy_helper.from_array(value)
        domain = _ML if operator in _ML_OPERATORS else None
        self._keep(
            self._graph.node,
            helper.make_node(operator, names, outputs, domain=domain, **attributes),
        )
        return outputs[0]

    def side_by_side(self, parts: list[str]) -> str:
        return parts[0] if len(parts) == 1 else self.add("Concat", *parts, axis=1)

    def flatten(self, column: str) -> str:
        return self.add("Squeeze", column, [1])

    def model(self) -> Any:
        return self._model

    def _keep(self, where: Any, part: Any) -> None:
        self._bytes += part.ByteSize() + 8
        if self._bytes > _MOST_BYTES:
            raise ValueError("the model is over ONNX's limit of 2 GB: fit fewer or smaller trees")
        where.append(part)
