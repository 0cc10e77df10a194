"""Take an estimator apart into its preprocessing and the model that follows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from fuzzer.properties.region import Region
from fuzzer.targets import Target
from fuzzer.targets.opening import is_instance
from fuzzer.targets.sklearn.adapter import EstimatorTarget
from fuzzer.verification.pipelines.features import Features
from fuzzer.verification.pipelines.splits import on_columns
from fuzzer.verification.trees.ensemble import Ensemble
from fuzzer.verification.trees.read_sklearn import read_estimator


@dataclass(frozen=True)
class Parts:
    target: EstimatorTarget
    steps: list[Any]
    last: Any

    @classmethod
    def of(cls, target: Target) -> "Parts":
        assert isinstance(target, EstimatorTarget)
        steps, last = [], target.estimator
        while True:
            if type(last) is Pipeline:
                *before, last = (step for _, step in last.steps)
                steps += before
            elif type(last) is FrozenEstimator:
                last = last.estimator
            elif hasattr(last, "best_estimator_"):
                last = last.best_estimator_
            else:
                return cls(target, steps, last)

    def ensemble(self, region: Region) -> Ensemble:
        """The last step's trees, as they split the user's own columns."""
        if not self.steps:
            return read_estimator(self.last, self.target.inputs[0].features)
        return on_columns(read_estimator(self.last), self.features(region))

    def features(self, region: Region) -> Features:
        def given(rows: np.ndarray) -> Any:
            return self.target.given(region.batch(rows))

        absent = np.nan if is_instance(self.last, "xgboost", "XGBModel") else 0.0
        return Features(self.steps, region, given, self.target.column_order(), absent)
