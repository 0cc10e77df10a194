"""Work out what a model's outputs mean, and which of another model's outputs they match."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fuzzer.errors import InputError
from fuzzer.graph import Graph
from fuzzer.graph.softmax import logits
from fuzzer.inputs import plain
from fuzzer.objectives import Run
from fuzzer.objectives.subject import Subject
from fuzzer.outputs.detection import find_detections
from fuzzer.outputs.heads import Head, Scores, Values
from fuzzer.targets import REGRESSION
from fuzzer.targets.accuracy import are_two_sided
from fuzzer.targets.model import Model
from fuzzer.targets.outputs import output_sizes
from fuzzer.targets.pairing import Layout
from mutators.device import flat

CLASSES, BINARY, NUMBERS = "classes", "binary", "numbers"
_SAYS_CLASSES = re.compile("logit|class|prob|decision")
_SAYS_NUMBERS = re.compile("embed|feature|hidden|state|regress|value|price|box|coord|recon|loss")
_PASSES_ON = re.compile("identity|reshape|cast|to_float16|(De)?[Qq]uantize(Linear)?")
_IS_RAW = re.compile(r"linear|add|relu|Fully_Connected(\+Relu)?|Add")
_MOST_LABELS = 256
_CLEARLY_CLOSER = 0.5


@dataclass(frozen=True)
class _Output:
    """What the sampled seeds showed of one output."""

    name: str
    shape: tuple[int, ...]
    values: np.ndarray
    logits: str | None
    before: np.ndarray | None
    """The values of `logits`."""
    may_be_squashed: bool

    @property
    def width(self) -> int:
        return self.values.shape[1]

    @property
    def are_shares(self) -> bool:
        is_float = self.values.dtype.kind == "f"
        return self.may_be_squashed and is_float and not (abs(self.values - 0.5) > 0.5001).any()

    @property
    def is_sigmoid(self) -> bool:
        if self.before is None:
            return False
        return not (abs(1 / (1 + np.exp(-self.before)) - self.values) > 0.02).any()

    @property
    def sums_to_one(self) -> bool:
        return self.are_shares and not (abs(self.values.sum(axis=1) - 1) > 0.1).any()


class Reading:
    """The heads of one model, with its tensors on the sampled seeds."""

    def __init__(self, subject: Subject, other: Model | None = None) -> None:
        self._subject = subject
        self.model = model = other or subject.model
        names = list(output_sizes(model))
        before = {name: _logits_of(model, name) for name in names}
        tensors = [t for name in names for t in (name, before[name]) if t]
        self.run = Run(tensors, model=other)
        self.sample = subject.results(self.run)
        self._on_host = model.device.fetch_batch(self.sample)
        self._outputs = [self._output(name, before[name]) for name in names]
        # A label beside its scores adds nothing.
        if any(each.values.dtype.kind == "f" for each in self._outputs):
            self._outputs = [each for each in self._outputs if each.values.dtype.kind == "f"]
        if not self._outputs:
            raise InputError(f"{model.name} gives no numbers to compare. Export its scores too.")

    def heads(self, classifies: bool = False) -> list[Head]:
        """`classifies`: the objective itself says that there are classes."""
        if self._subject.aim.task == "detection":
            return [self._detections()]
        guessed = [self._kind(each, classifies) for each in self._outputs]
        kinds = self._subject.settled("kinds", lambda: guessed)
        kinds = kinds if len(kinds) == len(guessed) else guessed
        return [self._head(each, kind) for each, kind in zip(self._outputs, kinds, strict=True)]

    def heads_like(self, heads: Sequence[Head], first: "Reading") -> list[Head | None]:
        """For each of the `first` model's heads, this model's, if it has one."""
        if self._subject.aim.task == "detection":
            return [self._detections()]
        found = [self._counterpart(head, first) for head in heads]
        names = [head.name for head in found if head]
        if not names or len(set(names)) < len(names):
            raise self._unpaired(first)
        return found

    def _counterpart(self, head: Head, first: "Reading") -> Head | None:
        named = [each for each in self._outputs if plain(each.name) == plain(head.name)]
        fitting = list(filter(None, (self._as(head, each) for each in named))) or list(
            filter(None, (self._as(head, each) for each in self._outputs))
        )
        if len(fitting) < 2:
            return next(iter(fitting), None)
        wanted = _centred(head, first)
        errors = [np.nanmean(abs(_centred(each, self) - wanted)) for each in fitting]
        best, second = np.argsort(errors)[:2]
        if not errors[best] < _CLEARLY_CLOSER * errors[second]:
            raise self._unpaired(first)
        return fitting[best]

    def _as(self, head: Head, output: _Output) -> Head | None:
        if isinstance(head, Scores):
            is_binary = output.width == 1 or (head.is_binary and head.width > 1)
            scores = self._head(output, BINARY if is_binary else CLASSES)
            assert isinstance(scores, Scores)
            return replace(scores, classes=head.classes) if scores.shape == head.shape else None
        assert isinstance(head, Values)
        layout = Layout.between(output.shape, head.shape)
        return None if layout is None else replace(head, name=output.name, layout=layout)

    def _unpaired(self, first: "Reading") -> InputError:
        own, theirs = (
            ", ".join(f"{each.name} {list(each.shape)}" for each in reading._outputs)
            for reading in (self, first)
        )
        return InputError(
            f"The outputs of {self.model.name} ({own}) cannot be paired for certain with those of "
            f"{first.model.name} ({theirs}). Give them the same names and shapes, if need be in a "
            "function named as FILE.py:NAME."
        )

    def _detections(self) -> Head:
        shapes = {name: self._shape(name) for name in self.run.tensors}
        shapes = {name: s for name, s in shapes.items() if name in self.model.graph.outputs}
        return find_detections(shapes, self._on_host, self.model.name)

    def _shape(self, name: str) -> tuple[int, ...]:
        shape = self.model.info[self.model.graph.resolve(name)].shape
        return shape[1:] if shape[:1] == (1,) else shape

    def _output(self, name: str, tensor: str | None) -> _Output:
        graph = self.model.graph
        last = graph.producers.get(graph.outputs[name])
        while last and _PASSES_ON.fullmatch(last.kind):
            last = graph.producers.get(last.inputs[0])
        before = flat(self._on_host[tensor]).astype(float) if tensor else None
        is_raw = bool(last and _IS_RAW.fullmatch(last.kind))
        return _Output(
            name, self._shape(name), flat(self._on_host[name]), tensor, before, not is_raw
        )

    def _head(self, output: _Output, kind: str) -> Head:
        device = self.model.device
        if kind == NUMBERS:
            return Values(output.name, device, output.shape, output.values.dtype.kind != "f")
        is_binary = output.width == 1 or (
            kind == BINARY and (output.is_sigmoid or not output.sums_to_one)
        )
        classes = self.model.target.traits.classes
        are_probabilities = output.are_shares
        tensor = output.logits if are_probabilities else None
        return Scores(
            output.name, device, output.width, is_binary, are_probabilities, tensor, classes
        )

    def _kind(self, output: _Output, classifies: bool) -> str:
        task, labels = self._subject.aim.task, self._subject.labels
        is_vector = sum(length > 1 for length in output.shape) <= 1
        if task == REGRESSION or output.values.dtype.kind != "f" or not is_vector:
            return NUMBERS
        is_only = len(self._outputs) == 1
        says = _label_kind(labels, output.width) if labels is not None and is_only else None
        decisions = CLASSES if output.width > 1 and not output.is_sigmoid else BINARY
        if says and not (says == NUMBERS and task):
            return says
        if output.sums_to_one and output.width > 1:
            return CLASSES
        task = task or self.model.target.traits.task
        if task and (is_only or task == REGRESSION):
            return NUMBERS if task == REGRESSION else decisions
        if output.logits or output.are_shares:
            is_known = output.logits or output.width == 1
            return decisions if is_known and output.width <= _MOST_LABELS else NUMBERS
        name = output.name.lower() + self._last_layer(output.name)
        if _SAYS_CLASSES.search(name):
            return decisions
        if output.width == 1 or _SAYS_NUMBERS.search(name):
            return NUMBERS
        return CLASSES if classifies or task or _look_like_logits(output.values) else NUMBERS

    def _last_layer(self, name: str) -> str:
        last = self.model.graph.producers.get(self.model.graph.outputs[name])
        return " " + last.layer.split("/")[-1].lower() if last else ""


def _logits_of(model: Model, name: str) -> str | None:
    graph = model.graph
    tensor = logits(Graph(graph.ops, graph.inputs, {name: graph.outputs[name]}))[0]
    own, output = (model.info.get(each) for each in (tensor, graph.outputs[name]))
    is_usable = own and output and np.prod(own.shape) == np.prod(output.shape)
    return tensor if is_usable and tensor != graph.outputs[name] else None


def _label_kind(labels: np.ndarray, width: int) -> str | None:
    labels = flat(labels)
    if labels.dtype.kind not in "fiub":
        return CLASSES if width > 1 else BINARY
    is_binary = np.isin(labels, (0, 1)).all() or (width == 1 and are_two_sided(labels))
    if labels.shape[1] == width:
        is_one_hot = width > 1 and (labels.sum(axis=1) == 1).all()
        return NUMBERS if not is_binary else CLASSES if is_one_hot else BINARY
    return CLASSES if labels.shape[1] == 1 else None


def _look_like_logits(values: np.ndarray) -> bool:
    """An embedding is wide and has no clear winner. Measurements keep their order."""
    if values.shape[1] > 32:
        return bool(np.median(values.max(axis=1) - np.median(values, axis=1)) > 4)
    keeps_order = len(values) >= 8 and len(np.unique(values.argmax(axis=1))) == 1
    return not (keeps_order and values.min() > 0) and bool(np.median(abs(values)) < 100)


def _centred(head: Head, reading: Reading) -> np.ndarray:
    """Logits mean the same when shifted."""
    values = reading.model.device.fetch(head.read(reading.sample)).astype(float)
    if isinstance(head, Scores):
        values = (values - values.max(axis=-1, keepdims=True)).clip(min=-10)
    return values
