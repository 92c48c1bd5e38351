"""The kinds of derived column, in the order in which their columns follow the kept ones."""

from anyboost.features.base import Features
from anyboost.features.crosses import Crosses
from anyboost.features.dates import Calendar
from anyboost.features.neighbours import Neighbours
from anyboost.features.statistics import TargetStatistics
from anyboost.features.text import TextFeatures

KINDS: tuple[type[Features], ...] = (TargetStatistics, TextFeatures, Calendar, Crosses, Neighbours)
