"""`anyboost warmup`"""

import time
from collections.abc import Iterator
from itertools import product
from typing import Any

from anyboost.cli.messages import note, say

_ROWS = 3000


def warmup() -> None:
    """Compile the usual kernels now, so that no later run waits for them."""
    started = time.monotonic()
    stage = None
    for name, model, X, arguments in _cases():
        if name != stage:
            note(f"Compiling for {name}")
            stage = name
        model.fit(X, **arguments)
        for rows in (X, X[:20], X[:1]):
            model.predict(rows)
        model.apply(X[:20])
        if hasattr(X, "to_pylist"):
            model.predict_row(X[:1].to_pylist()[0])
        if hasattr(model, "predict_proba"):
            model.predict_proba(X)
    say(f"Ready after {time.monotonic() - started:.0f} s")


def _cases() -> Iterator[tuple[str, Any, Any, dict[str, Any]]]:
    import numpy as np
    import pyarrow as pa
    import scipy.sparse

    from anyboost import AnyBoostClassifier, AnyBoostRanker, AnyBoostRegressor

    random = np.random.default_rng(0)
    matrix = random.normal(size=(_ROWS, 4))
    y = matrix[:, 0] + random.normal(size=_ROWS)
    matrix[::9, 1] = np.nan
    few = {"number": matrix[:, 0], "gaps": matrix[:, 1], "few": np.digitize(y, [-1, 1]).astype(str)}
    tables = {
        "float64": matrix,
        "float32": matrix.astype(np.float32),
        "frames": pa.table(few),
        "frames with many levels": pa.table(
            few | {"many": [f"n{row % 600}" for row in range(_ROWS)]}
        ),
        "sparse float64": scipy.sparse.csr_array(np.where(matrix > 1, matrix, 0)),
        "sparse float32": scipy.sparse.csr_array(
            np.where(matrix > 1, matrix, 0).astype(np.float32)
        ),
    }
    quick: dict[str, Any] = {"early_stopping_rounds": 2, "learning_rate": 0.5}
    tasks: list[tuple[Any, dict[str, Any]]] = [
        (AnyBoostRegressor, {"y": y}),
        (AnyBoostClassifier, {"y": y > 0}),
        (AnyBoostClassifier, {"y": np.digitize(y, [-1, 1])}),
    ]
    for kind, X in tables.items():
        for estimator, arguments in tasks:
            yield kind, estimator(**quick), X, arguments
    # Threads share out the rows only of a long table, and large trees predict in their own way.
    long = random.normal(size=(100_000, 10))
    for dtype, arranged in product(("float32", "float64"), (np.asarray, np.asfortranarray)):
        model = AnyBoostRegressor(n_estimators=2, max_leaves=1000, n_jobs=2)
        yield "large tables", model, arranged(long, dtype), {"y": long[:, 0]}
    yield "large tables", AnyBoostRegressor(n_estimators=2, max_bins=300), long, {"y": long[:, 0]}
    weighted = {"sample_weight": random.uniform(0.5, 2, _ROWS)}
    for growth in ("leafwise", "depthwise", "symmetric"):
        for X in tables.values():
            model = AnyBoostRegressor(growth=growth, n_estimators=3, subsample=0.8, colsample=0.8)
            yield f"{growth} growth", model, X, {"y": y}
    for estimator, arguments in tasks:
        yield "weights", estimator(**quick), matrix, arguments | weighted
    graded = {"y": np.digitize(y, [0, 1]), "qid": np.arange(_ROWS) // 10}
    for loss in ("lambdamart", "qbrank"):
        yield "ranking", AnyBoostRanker(loss=loss, **quick), matrix, graded
    for loss in ("absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"):
        yield "other losses", AnyBoostRegressor(loss=loss, **quick), matrix, {"y": np.exp(y)}
