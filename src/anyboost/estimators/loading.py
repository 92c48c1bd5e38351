"""Reading a saved file as the estimator that wrote it."""

from typing import Any

import anyboost
from anyboost.model import container
from anyboost.model.content import ForecasterFileError
from anyboost.model.model import Model


def load(path: container.FilePath) -> Any:
    """Read a file that `save` wrote: the same estimator back, with the same predictions.

    To predict only, `anyboost.Model.load` is lighter, as it needs no scikit-learn. A forecaster
    needs none anyway.
    """
    try:
        model = Model.load(path)
    except ForecasterFileError:
        with container.reading(path) as (document, arrays):
            return anyboost.AnyBoostForecaster.from_file(document, arrays)
    try:
        estimator = getattr(anyboost, model.estimator)(**model.parameters)
    except TypeError as error:
        raise ValueError(f"{path} is damaged ({error}): restore it or train again") from error
    return estimator.adopt_model(model)
