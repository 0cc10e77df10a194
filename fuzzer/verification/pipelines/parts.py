"""Take an estimator apart: its preprocessing, the models that follow, and what wraps them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline

from fuzzer.properties.region import Region
from fuzzer.targets import Target
from fuzzer.targets.opening import is_instance
from fuzzer.targets.sklearn.adapter import EstimatorTarget
from fuzzer.verification.pipelines.features import Features
from fuzzer.verification.pipelines.splits import on_columns
from fuzzer.verification.pipelines.steps import chain_of
from fuzzer.verification.pipelines.wrappers import calibrated, cut_off, rescaled
from fuzzer.verification.trees.ensemble import LEAF, Ensemble, joined
from fuzzer.verification.trees.links import Link
from fuzzer.verification.trees.read_sklearn import read_estimator


@dataclass(frozen=True)
class Member:
    steps: tuple[Any, ...]
    last: Any

    @classmethod
    def of(cls, last: Any, steps: tuple[Any, ...] = ()) -> "Member":
        if type(last) is Pipeline:
            *before, last = (step for _, step in last.steps)
            return cls.of(last, (*steps, *before))
        if type(last) is FrozenEstimator:
            return cls.of(last.estimator, steps)
        if hasattr(last, "best_estimator_"):
            return cls.of(last.best_estimator_, steps)
        return cls(steps, last)


@dataclass(frozen=True)
class Parts:
    target: EstimatorTarget
    members: list[Member]
    """One, unless it is calibrated on several folds."""
    threshold: Any = None
    calibration: Any = None
    rescaling: Any = None
    """Each is the estimator that does so, if there is one."""

    @classmethod
    def of(cls, target: Target) -> "Parts":
        assert isinstance(target, EstimatorTarget)
        member, threshold = Member.of(target.estimator), None
        if type(member.last) in (FixedThresholdClassifier, TunedThresholdClassifierCV):
            threshold = member.last
            member = Member.of(getattr(threshold, "estimator_", threshold.estimator), member.steps)
        steps, last = member.steps, member.last
        if type(last) is CalibratedClassifierCV:
            folds = [Member.of(each.estimator, steps) for each in last.calibrated_classifiers_]
            return cls(target, folds, threshold, last)
        if type(last) is TransformedTargetRegressor:
            return cls(target, [Member.of(last.regressor_, steps)], rescaling=last)
        return cls(target, [member], threshold)

    def ensemble(self, region: Region) -> Ensemble:
        """The last step's trees, as they split the user's own columns."""
        features = self.features(region) if self.members[0].steps else None
        own = () if features else self.target.inputs[0].features
        found = [read_estimator(member.last, own) for member in self.members]
        link = self.link(found[0].link)
        starts = [span.start for span in features.spans] if features else [0] * len(found)
        ensemble = replace(
            _side_by_side(found, starts) if self.calibration else found[0], link=link
        )
        return on_columns(ensemble, features) if features else ensemble

    def features(self, region: Region) -> Features:
        def given(rows: np.ndarray) -> Any:
            return self.target.given(region.batch(rows))

        absent = np.nan if is_instance(self.members[0].last, "xgboost", "XGBModel") else 0.0
        steps = {tuple(map(id, member.steps)): member.steps for member in self.members}
        known = {key: chain_of(each, self.target.column_order()) for key, each in steps.items()}
        chains = [known[tuple(map(id, member.steps))] for member in self.members]
        return Features(chains, region, given, absent)

    def link(self, inner: Link) -> Link:
        """From the members' margins to the outputs, given a member's own link."""
        last = self.members[0].last
        if self.rescaling:
            return rescaled(self.rescaling, inner)
        link = calibrated(self.calibration, last, inner) if self.calibration else inner
        if self.target.traits.decisions and (self.threshold or self.calibration):
            return replace(link, pick=cut_off(self.threshold, last))
        return link


def _side_by_side(members: list[Ensemble], starts: list[int]) -> Ensemble:
    """Join binary classifiers, each with one margin. Their features begin at those `starts`."""
    nodes, offsets = joined(
        [
            replace(
                nodes := each.nodes,
                column=np.where(nodes.column == LEAF, LEAF, nodes.column + start),
                values=nodes.values[:, -1:],
            )
            for each, start in zip(members, starts, strict=True)
        ]
    )
    return replace(
        members[0],
        nodes=nodes,
        roots=np.concatenate([each.roots + n for each, n in zip(members, offsets, strict=True)]),
        feeds=np.arange(len(members)).repeat([len(each.roots) for each in members]),
        base=np.array([each.base[-1] for each in members]),
        telling_rows=[rows for each in members for rows in each.telling_rows],
    )
