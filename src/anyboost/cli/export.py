"""`anyboost export`"""

from typing import Annotated

from anyboost.cli.messages import say, say_table
from anyboost.cli.options import Model, flag

_MOST_LINES = 60
_NOTES = {
    "category": 'string; "" is missing',
    "number": "double; NaN is missing",
    "boolean": "double, 0 or 1",
    "datetime": "double, seconds since 1970 (UTC)",
    "duration": "double, seconds",
}


def export(
    model: Model,
    *,
    output: Annotated[
        str, flag("FILE", "The file to write. Default: model.onnx.", "--output", "-o")
    ] = "model.onnx",
) -> None:
    """Write a model as ONNX, to serve it without Python."""
    from anyboost import load
    from anyboost.cli.output import check_output
    from anyboost.formats.atomic import replacing

    if output == "-":
        raise ValueError("--output must name a file, such as model.onnx")
    check_output(output, [model])
    estimator = load(model)
    proto = estimator.to_onnx()
    with replacing(output) as temporary:
        temporary.write_bytes(proto.SerializeToString())
    notes = {column.name: _NOTES[column.kind] for column in estimator._schema.columns}
    inputs = [
        [
            one.name,
            f"(rows, {one.type.tensor_type.shape.dim[1].dim_value})",
            notes.get(one.name, "double"),
        ]
        for one in proto.graph.input
    ]
    say(f"Wrote {output}. Outputs: {', '.join(one.name for one in proto.graph.output)}. Inputs:")
    say_table(inputs[:_MOST_LINES])
    if len(inputs) > _MOST_LINES:
        say(f"  and {len(inputs) - _MOST_LINES:,} more")
