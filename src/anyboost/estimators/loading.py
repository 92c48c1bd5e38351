"""Reading a saved file as the estimator that wrote it."""

from typing import Any

import anyboost
from anyboost.model import container, content
from anyboost.model.model import Model


def load(path: container.FilePath) -> Any:
    """Read a file that `save` wrote: the same estimator back, with the same predictions.

    To predict only, `anyboost.Model.load` is lighter, as it needs no scikit-learn. A forecaster
    needs none anyway.
    """
    document, arrays = container.read(path)
    if "forecaster" in document:
        with container.reporting_damage(path):
            return anyboost.AnyBoostForecaster._from_file(document, arrays)  # noqa: SLF001
    model = Model(**content.from_file(path, document, arrays))
    try:
        estimator = getattr(anyboost, model.estimator)(**model.parameters)
    except TypeError as error:
        raise ValueError(f"{path} is damaged ({error}): restore it or train again") from error
    return estimator.adopt_model(model)
