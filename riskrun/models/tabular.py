"""The models for tables that are not fitted by gradient steps."""

import math
from dataclasses import dataclass

from torch import nn

from riskrun.data.preprocessing import KeepMissing, Wanted
from riskrun.data.task import Task
from riskrun.keys.models import AutoKeys, TreeKeys
from riskrun.models.architecture import Architecture
from riskrun.models.blend import Blend
from riskrun.models.forest import Forest


class Boosted(Forest):
    """A forest that says how it is to be grown."""

    def __init__(self, task: Task, keys: TreeKeys) -> None:
        super().__init__(math.prod(task.input_shape), task.score_width)
        self.keys = keys


@dataclass(kw_only=True)
class Trees(TreeKeys, Architecture):
    """One model of boosted trees."""

    def create(self, task: Task) -> nn.Module:
        return Boosted(task, self)

    def preprocess(self) -> Wanted:
        return KeepMissing()


@dataclass(kw_only=True)
class Auto(AutoKeys, Architecture):
    """Trees and networks, fitted in folds and blended to minimise the objective out of fold."""

    def create(self, task: Task) -> nn.Module:
        return Blend(task, self)

    def preprocess(self) -> Wanted:
        return KeepMissing(codes=True)
