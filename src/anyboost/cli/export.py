"""`anyboost export`"""

import anyboost
from anyboost.cli.messages import MOST_TABLE_ROWS, say, say_table
from anyboost.cli.options import ModelPath, output_flag

_NOTES = {
    "category": 'string; "" is missing',
    "ordinal": 'string; "" is missing',
    "number": "double; NaN is missing",
    "boolean": "double, 0 or 1",
    "datetime": "double, seconds since 1970 (UTC)",
    "duration": "double, seconds",
}


def export(
    path: ModelPath,
    *,
    output: str = output_flag("The file to write. Default: model.onnx.", "model.onnx"),
) -> None:
    """Write a model as ONNX, to serve it without Python."""
    from anyboost.cli.output import check_output
    from anyboost.utils.atomic import replacing

    check_output(output, [path])
    model = anyboost.Model.load(path)
    proto = model.to_onnx()
    with replacing(output) as temporary:
        temporary.write_bytes(proto.SerializeToString())
    notes = {column.name: _NOTES[column.kind] for column in model.schema.columns}
    local = (column.name for column in model.schema.columns if column.has_offsets)
    notes |= {f"{name}_offset": "double, seconds ahead of UTC" for name in local}
    widths = {one.name: one.type.tensor_type.shape.dim[1].dim_value for one in proto.graph.input}
    inputs = [[name, f"(rows, {n})", notes.get(name, "double")] for name, n in widths.items()]
    say(f"Wrote {output}. Outputs: {', '.join(one.name for one in proto.graph.output)}. Inputs:")
    say_table(inputs[:MOST_TABLE_ROWS])
    if len(inputs) > MOST_TABLE_ROWS:
        say(f"  and {len(inputs) - MOST_TABLE_ROWS:,} more")
