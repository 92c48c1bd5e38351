"""The losses. Pass a name as `loss=`, or one of these objects to set its parameters."""

from anyboost.losses.deviance import Tweedie
from anyboost.losses.regression import Huber

__all__ = ["Huber", "Tweedie"]
