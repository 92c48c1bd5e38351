"""The losses. Pass as `loss=` a name, one of these objects, or your own `Loss` or function."""

from anyboost.losses.deviance import Tweedie
from anyboost.losses.protocol import Loss
from anyboost.losses.regression import Huber
from anyboost.losses.user_code import check_derivatives

__all__ = ["Huber", "Loss", "Tweedie", "check_derivatives"]
