"""A fitted forecaster as a document and arrays, for its file and for pickles."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from anyboost.data.schema import Schema
from anyboost.forecast.backtest import Backtest
from anyboost.forecast.baseline import Recipe
from anyboost.forecast.calibration import StepCalibration
from anyboost.forecast.fitted import Fitted
from anyboost.forecast.grids import Months, Ticks
from anyboost.forecast.layout import Covariate, Layout
from anyboost.forecast.panel import Panel
from anyboost.forecast.timeline import Timeline
from anyboost.model import content, values
from anyboost.model.content import Arrays, Document
from anyboost.model.model import Model
from anyboost.utils.checks import require

_GRIDS: dict[str, Any] = {"ticks": Ticks, "months": Months}
_PANEL_ARRAYS = "starts", "first_periods", "signed_from", "values"


def pack(fitted: Fitted) -> tuple[Document, Arrays]:
    layout, timeline = fitted.layout, fitted.layout.timeline
    folders, models = {"backtest": fitted.backtest._asdict()}, {}
    for name, model in fitted.models.items():
        models[name], folders[name] = content.to_document(vars(model))
    for number, calibration in enumerate(fitted.calibrations):
        folders[f"calibration{number}"] = calibration._asdict()
    if fitted.panel is not None:
        folders["history"] = _pack_panel(fitted.panel)
    columns = layout.target, timeline.column, *(one.column for one in layout.covariates)
    document = {
        "schema": content.pack_schema(Schema(columns, named=True)),
        "series": layout.series,
        "unused": layout.unused,
        "covariates": [[one.role, one.common, one.had_missing] for one in layout.covariates],
        "grid": [type(timeline.grid).__name__.lower(), values.encode(asdict(timeline.grid))],
        "timeline": [timeline.unit, timeline.zone, timeline.is_local],
        "recipe": values.encode(asdict(fitted.recipe)),
        "models": models,
        "warnings": fitted.warnings,
        "frame_library": fitted.frame_library,
    }
    return document, {f"{at}/{name}": folders[at][name] for at in folders for name in folders[at]}


def unpack(document: Document, arrays: Arrays, version: int) -> Fitted:
    def folder(name: str) -> Arrays:
        return content.folder(f"{name}/", arrays)

    target, time, *columns = content.unpack_schema(document["schema"]).columns
    kind, grid = document["grid"]
    timeline = Timeline(time, _GRIDS[kind](**values.decode(grid)), *document["timeline"])
    roles = zip(columns, document["covariates"], strict=True)
    covariates = tuple(Covariate(column, *role) for column, role in roles)
    layout = Layout(target, document["series"], timeline, covariates, document["unused"])
    models = {
        name: Model(**content.from_document(one | {"version": version}, folder(name)))
        for name, one in document["models"].items()
    }
    require({"median", "widths"} <= models.keys(), "models")
    history = folder("history")
    return Fitted(
        layout,
        Recipe(**values.decode(document["recipe"])),
        models,
        [StepCalibration(**folder(f"calibration{number}")) for number in (0, 1)],
        _unpack_panel(history, layout) if history else None,
        Backtest(**folder("backtest")),
        list(document["warnings"]),
        document["frame_library"],
    )


def _pack_panel(panel: Panel) -> Arrays:
    """Return the panel's arrays. Its ids go in Arrow's own format, which keeps their types."""
    ids, stream = pa.table(panel.ids), pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, ids.schema) as writer:
        writer.write_table(ids)
    arrays = {name: getattr(panel, name) for name in _PANEL_ARRAYS}
    for number, one in enumerate(panel.layout.covariates):
        arrays[f"covariate{number}"] = panel.covariates[one.name]
    return arrays | {"ids": np.frombuffer(stream.getvalue(), np.uint8)}


def _unpack_panel(arrays: Arrays, layout: Layout) -> Panel:
    ids = pa.ipc.open_stream(arrays["ids"].tobytes()).read_all()
    ids.validate(full=True)
    numbered = enumerate(layout.covariates)
    return Panel(
        layout,
        ids={name: ids[name].combine_chunks() for name in layout.series},
        covariates={one.name: arrays[f"covariate{number}"] for number, one in numbered},
        **{name: arrays[name] for name in _PANEL_ARRAYS},
    )
