"""The peers for benchmarks/trees.py. Each call gives a verdict, on a model that is already read."""

import json
import time

import numpy as np
import veritas
import xgboost
import z3

_MOST_BYTES = 2 << 30


class Veritas:
    def __init__(self, path):
        self.trees = veritas.get_addtree(xgboost.Booster(model_file=path), silent=True)
        self._contrasts = {}

    def limit(self, low, high, relation, limit, seconds):
        """Whether `y relation limit` holds on the box."""
        kinds = veritas.HeuristicType
        kind = kinds.MIN_OUTPUT if relation[0] == ">" else kinds.MAX_OUTPUT
        return _search(self.trees, kind, _box(low, high), limit, seconds)

    def prepare_class(self, label):
        rivals = np.delete(np.arange(self.trees.num_leaf_values()), label)
        if label not in self._contrasts:
            self._contrasts[label] = [self.trees.contrast_classes(n, label) for n in rivals]

    def keeps_class(self, low, high, label, seconds):
        box, end, kind = _box(low, high), time.time() + seconds, veritas.HeuristicType.MAX_OUTPUT
        for trees in self._contrasts[label]:
            if (verdict := _search(trees, kind, box, 0.0, end - time.time())) != "holds":
                return verdict
        return "holds"


def _box(low, high):
    ends = zip(low.tolist(), np.nextafter(high.astype("f"), np.inf).tolist(), strict=True)
    return [(column, veritas.Interval(*pair)) for column, pair in enumerate(ends)]


def _search(trees, kind, box, limit, seconds):
    config = veritas.Config(kind)
    config.ignore_state_when_worse_than = limit
    config.stop_when_num_solutions_exceeds = 1
    config.max_memory = _MOST_BYTES
    search, going = config.get_search(trees, box), veritas.StopReason.NONE
    reason = going
    while reason == going and search.time_since_start() < seconds:
        reason = search.steps(10)
    if search.num_solutions():
        return "violated"
    return "holds" if reason == veritas.StopReason.NO_MORE_OPEN else "unknown"


def plain_z3(path, low, high, least):
    """Whether y >= `least` on the box, with one implication for each leaf of each tree."""
    learner = json.loads(path.read_text())["learner"]
    solver, inputs = z3.Solver(), z3.IntVector("x", len(low))
    for x, first, last in zip(inputs, low, high, strict=True):
        solver.add(x >= int(first), x <= int(last))

    def add(tree, node, tests, value):
        number = tree["split_conditions"][node]
        if tree["left_children"][node] < 0:
            solver.add(z3.Implies(z3.And(tests), value == number))
            return
        test = inputs[tree["split_indices"][node]] < int(np.ceil(number))
        add(tree, tree["left_children"][node], [*tests, test], value)
        add(tree, tree["right_children"][node], [*tests, z3.Not(test)], value)

    trees = learner["gradient_booster"]["model"]["trees"]
    values = z3.RealVector("c", len(trees))
    for tree, value in zip(trees, values, strict=True):
        add(tree, 0, [], value)
    base = np.ravel(json.loads(learner["learner_model_param"]["base_score"]))[0]
    solver.add(z3.Sum(values) + float(base) < least)
    return {"unsat": "holds", "sat": "violated"}.get(str(solver.check()), "unknown")
