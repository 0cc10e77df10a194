"""No planted defect passes, and an exact copy always does, under default settings."""

from itertools import count

import numpy as np
import pytest
from sabotage import subjects, tasks
from sabotage.subjects import CONTAINERS, DEFECTS, FORMS, LABELS, SEEDS

import fuzzer

pytestmark = pytest.mark.slow
_NUMBERS = count()
NETWORKS = {
    "function": subjects.function,
    "ONNX": subjects.onnx_model,
    "PyTorch": subjects.torch_module,
    "Keras": subjects.keras_model,
    "SavedModel": subjects.saved_model,
    "TFLite": subjects.tflite_file,
    "scikit-learn": subjects.estimator,
}
SLOW_TO_BUILD = ("Keras", "SavedModel", "TFLite")
MODELS = [
    *(
        pytest.param(build, form, DEFECTS, id=f"{runtime}-{form}")
        for runtime, build in NETWORKS.items()
        for form in (("probabilities", "mixed units") if runtime in SLOW_TO_BUILD else FORMS)
    ),
    *(pytest.param(build, "probabilities", DEFECTS, id=name) for name, build in CONTAINERS.items()),
    *(
        pytest.param(build, "probabilities", ("constant", "negated", "column lost"), id=name)
        for name, build in LABELS.items()
    ),
    *(
        pytest.param(subjects.booster(library), "lone logit", DEFECTS[:5], id=library)
        for library in ("xgboost", "lightgbm")
    ),
]
ALONE = {
    "nan": {"objective": "nan"},
    "misclassification": {"objective": "misclassification", "epsilon": 1e-6},
    "bounded": {"objective": "metamorphic", "relation": "bounded", "epsilon": 1e-6},
    "batch": {"objective": "metamorphic", "relation": "batch"},
    "property": {"objective": "property", "property": "y[0] < 1e9"},
    "coverage": {"objective": "coverage", "coverage": "logits"},
    "own": {"objective": lambda inputs, outputs: np.asarray(inputs)[:, 0] > 9},
}


def verdict(model, seeds=SEEDS, **options):
    options = {"executions": 400, "out": f"run{next(_NUMBERS)}"} | options
    try:
        return fuzzer.run(model, seeds=seeds, threads=1, **options).verdict
    except fuzzer.InputError as error:  # A converter folds a constant model away.
        assert "no numeric output that depends on its input" in str(error)
        return "fail"


@pytest.mark.parametrize(("build", "form", "defects"), MODELS)
def test_a_twin_passes_only_if_it_is_sound(build, form, defects):
    twins = {defect: build(form, defect) for defect in (None, *defects)}
    found = {
        (objective, defect): verdict(twins[None], objective=objective, against=[twin])
        for objective in ("differential", "quantization")
        for defect, twin in twins.items()
    }
    assert found == {key: "fail" if key[1] else "pass" for key in found}


@pytest.mark.parametrize("name", tasks.TASKS)
def test_a_twin_for_a_task_passes_only_if_it_is_sound(name):
    build, task, seeds = tasks.TASKS[name]
    brief = {"max_findings": 1, "executions": 100}
    sound = {"differential": (None,), "quantization": (None, "rounded")}
    found = {
        (objective, defect): verdict(
            build(), seeds, objective=objective, against=[build(defect)], task=task, **brief
        )
        for objective, harmless in sound.items()
        for defect in (*harmless, *tasks.DEFECTS)
    }
    assert found == {key: "fail" if key[1] in tasks.DEFECTS else "pass" for key in found}
    alone = {"objective": "metamorphic", "relation": "batch", "task": task, "max_findings": 1}
    assert [verdict(build(d), seeds, **alone) for d in (None, "in batches")] == ["pass", "fail"]


@pytest.mark.parametrize("name", [*NETWORKS, *CONTAINERS])
def test_a_model_that_gives_nan_fails_every_objective(name):
    build = (NETWORKS | CONTAINERS)[name]
    models = {defect: build("probabilities", defect) for defect in (None, "NaN", "NaN in batches")}
    found = {
        (objective, defect): verdict(model, **options)
        for objective, options in ALONE.items()
        for defect, model in models.items()
    }
    assert found == {key: "fail" if key[1] else "pass" for key in found}


@pytest.mark.parametrize("runtime", ["function", "ONNX", "PyTorch", "scikit-learn"])
@pytest.mark.parametrize("form", ["probabilities", "lone logit", "mixed units", "embedding"])
def test_a_model_that_is_wrong_only_in_batches_fails_by_itself(runtime, form):
    model = NETWORKS[runtime](form, "in batches")
    assert [verdict(model, **ALONE[name]) for name in ("batch", "bounded")] == ["fail", "fail"]
