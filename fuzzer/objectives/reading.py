"""One model's outputs on the seeds, as heads, and which of another model's heads they match."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from textwrap import shorten

import numpy as np

from fuzzer.errors import InputError
from fuzzer.inputs import category_key, plain
from fuzzer.objectives import Run
from fuzzer.objectives.comparison import seed_facts
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.outputs.detection import find_detections
from fuzzer.outputs.evidence import Evidence, evidence_tensors
from fuzzer.outputs.heads import Head, Picked, Scores, Values
from fuzzer.outputs.limits import TaskHead
from fuzzer.outputs.meaning import BINARY, CLASSES, NUMBERS, Interpreter, require_use_of_threshold
from fuzzer.outputs.padding import padded_input, padding_of, sequence_axes
from fuzzer.outputs.tasks import NEEDS, TaskReader
from fuzzer.targets import DETECTION, FURTHER, GENERATION, GIVEN_TOKENS, as_given
from fuzzer.targets.agreement import has_floats
from fuzzer.targets.batching import joined_rows
from fuzzer.targets.model import Model
from fuzzer.targets.pairing import Layout
from mutators.device import HOST, Batch, row_count, spread_rows, take_rows

_CLEARLY_CLOSER = 0.5
_SAMPLE_NUMBERS = 1 << 24
_DRAWS = 16  # Of a random model, for each of as many seeds.


class Reading:
    """The heads of one model, with its tensors on the sampled seeds."""

    def __init__(
        self, context: ObjectiveContext, other: Model | None = None, doubts_logits: bool = False
    ) -> None:
        self._context = context
        self.model = model = other or context.model
        if not model.outputs:
            raise InputError(f"{model.name} gives nothing to compare. Make it return its answers.")
        space, options = padded_input(context.domain), context.options
        tasks = TaskReader(model, model.usual_outputs, space)
        self.task = options.task or _task_of(context, None if other else tasks)
        if options.length and self.task != GENERATION:
            raise InputError("--length is for generated text. Add --task generation, or remove it.")
        self._task_heads = tasks.heads(self.task) if self.task in NEEDS else []
        tensors = list(model.outputs) if self._task_heads else evidence_tensors(model)
        paddings = {}
        if space:
            tensors.append(as_given(space.name))
        if space and not other:
            axes = context.settled("sequence axes", lambda: sequence_axes(model, space))
            paddings = {
                name: padding_of(space, model.row_shape(name), axes.get(name, ()))
                for name in model.outputs
            }
        self.run = Run(tensors, model=other)
        self.sample = context.results(self.run, _few_seeds(context) if self._task_heads else None)
        self._on_host = model.device.fetch_batch(self.sample)
        self.left_out: list[str] = []
        """The outputs that no head reads."""
        stated = options.task, options.decision_threshold, context.labels
        self._reader = Interpreter(model, self._on_host, *stated, paddings, doubts_logits)

    def heads(self, classifies: bool = False) -> list[Head]:
        """Read each output as a head.

        `classifies` is set if the objective says that there are classes.
        """
        if self.task == DETECTION:
            return [self._detections()]
        if self._task_heads:
            require_use_of_threshold(self._reader.threshold, self._task_heads, self.model.name)
            return [*self._task_heads, *(self._reader.head(o, NUMBERS) for o in self._others)]
        guessed = self._reader.kinds(classifies)
        kinds = self._context.settled("kinds", lambda: guessed)
        # Stored kinds keep a replay from guessing anew. They overrule no certain reading.
        pairs = zip(self._reader.scored, guessed, kinds, strict=False)
        kept = [
            own if output.sums_to_one and own == CLASSES else kind for output, own, kind in pairs
        ]
        heads = self._reader.heads(kept if len(kinds) == len(guessed) else guessed)
        require_use_of_threshold(self._reader.threshold, heads, self.model.name)
        return list(heads)

    def heads_like(self, heads: Sequence[Head], first: "Reading") -> list[Head | None]:
        """Pair each of the `first` model's heads with this model's, if it has one."""
        if self.task == DETECTION:
            return [self._detections(heads[0] if self._shapes == first._shapes else None)]
        found: list[Head | None] = [None] * len(heads)
        # Namesakes go first, so that no other output takes their place.
        for is_by_name in (True, False):
            for place, head in enumerate(heads):
                if isinstance(head, TaskHead):
                    found[place] = found[place] or self._task_head_like(head, found, is_by_name)
                    continue
                taken = {each.name for each in found if each}
                free = [each for each in self._others if each.name not in taken]
                named = [each for each in free if plain(each.name) == plain(head.name)]
                found[place] = found[place] or self._best(
                    head, named if is_by_name else free, first
                )
        if not any(found):
            raise self._unpaired(first)
        own = [each for each in found if isinstance(each, Scores | Values)]
        completed = dict(zip(map(id, own), self._reader.with_picks(own), strict=True))
        return [
            _like(head, completed[id(each)], self._reader) if id(each) in completed else each
            for head, each in zip(heads, found, strict=True)
        ]

    def draws(self) -> list[Batch]:
        """Give a random model's tensors for a few seeds, several times over; none if it is not."""
        if not self.model.is_random:
            return []
        seeds = self._context.seeds
        rows = spread_rows(row_count(seeds), _DRAWS)
        found = self._context.results(self.run, take_rows(seeds, np.repeat(rows, _DRAWS)))
        return [take_rows(found, slice(draw, None, _DRAWS)) for draw in range(_DRAWS)]

    def _typical(self, seeds: Batch) -> Batch:
        """Give the tensors for `seeds`, with a random model's floats averaged over several runs."""
        count = 1 if self.model.repeats else _DRAWS
        first, *rest = (self._context.results(self.run, seeds) for _ in range(count))
        floats = (name for name, values in first.items() if rest and has_floats(values))
        return first | {n: sum((each[n] for each in rest), first[n]) / count for n in floats}

    def facts(self, heads: Sequence[Head], seeds: Batch) -> Batch:
        """Give what is kept of each seed, a batch at a time, since its outputs may be huge."""
        size = self._context.batch_size
        parts = (take_rows(seeds, slice(n, n + size)) for n in range(0, row_count(seeds), size))
        return joined_rows([seed_facts(heads, self._typical(p), self.model.device) for p in parts])

    @property
    def coverage(self) -> list[str]:
        """The outputs to measure novelty on. A task's are too large to be read twice, before and
        after a softmax, and the ids of its tokens are no measure of anything."""
        read = dict.fromkeys(tensor for head in self._task_heads for tensor in head.tensors)
        floats = [n for n in read if n in self.model.outputs and has_floats(self._on_host[n])]
        return [self.model.graph.outputs[name] for name in floats] or ["logits"]

    @property
    def _others(self) -> list[Evidence]:
        """The outputs that no head of a task reads."""
        taken = {tensor for head in self._task_heads for tensor in (*head.tensors, GIVEN_TOKENS)}
        return [each for name, each in self._reader.outputs.items() if name not in taken]

    def _task_head_like(
        self, head: TaskHead, taken: Sequence[Head | None], is_by_name: bool
    ) -> TaskHead | None:
        alike = (h for h in self._task_heads if (type(h), h.form) == (type(head), head.form))
        free = (each for each in alike if each not in taken)
        return next((h for h in free if not is_by_name or plain(h.name) == plain(head.name)), None)

    def _best(self, head: Head, outputs: Sequence[Evidence], first: "Reading") -> Head | None:
        fitting = list(filter(None, (self._as(head, each) for each in outputs)))
        is_float = first._reader.outputs[head.name].is_float
        alike = [each for each in fitting if self._reader.outputs[each.name].is_float == is_float]
        if len(fitting := alike or fitting) < 2:
            return next(iter(fitting), None)
        wanted = _centred(head, first)
        errors = [np.nanmean(abs(_centred(each, self) - wanted)) for each in fitting]
        best, second = np.argsort(errors)[:2]
        if not errors[best] < _CLEARLY_CLOSER * errors[second]:
            raise self._unpaired(first)
        return fitting[best]

    def _as(self, head: Head, output: Evidence) -> Head | None:
        """Give the output read as `head` is, if it can be."""
        reader, traits = self._reader, self.model.target.traits
        if output.name in traits.decisions.values():
            return None
        if isinstance(head, Values):
            layout = Layout.between(output.shape, head.shape)
            if layout is None or head.is_text != (output.name in traits.texts):
                return None
            return replace(head, name=output.name, layout=layout)
        assert isinstance(head, Scores)
        classes = traits.classes or head.classes or range(head.shape[1])
        if not output.is_float and head.shape[0] == 1:
            for names in (classes, range(head.shape[1])):
                pick = reader.pick_among(output, names)
                if pick and (pick.positions(self._on_host, HOST) >= 0).any():
                    return reader.picked(output, head.shape[1], pick)
            return None
        is_binary = output.width == 1 or (head.is_binary and head.width > 1)
        scores = reader.head(output, BINARY if is_binary else CLASSES)
        if type(scores) is Scores and is_binary:
            scores = replace(scores, is_binary=True)
        return scores if isinstance(scores, Scores) and scores.shape == head.shape else None

    def _unpaired(self, first: "Reading") -> InputError:
        own, theirs = (
            ", ".join(f"{n} {list(each.shape)}" for n, each in reading._reader.outputs.items())
            for reading in (self, first)
        )
        return InputError(
            f"The outputs of {self.model.name} ({own}) cannot be paired for certain with those of "
            f"{first.model.name} ({theirs}). Give them the same names and shapes, if need be in a "
            "function named as FILE.py:NAME."
        )

    @property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        names = filter(self.model.is_number, self.model.outputs)
        return {name: self.model.row_shape(name) for name in names}

    def _detections(self, otherwise: Head | None = None) -> Head:
        """`otherwise` reads a model that is too broken for its own values to show their form."""
        try:
            head: Head = find_detections(self._shapes, self._on_host, self.model.name)
        except InputError:
            if not otherwise:
                raise
            head = otherwise
        others = (name for name in self.model.outputs if name not in (*head.tensors, FURTHER))
        self.left_out = [name for name in others if "num" not in name.lower()]
        return head


def _task_of(context: ObjectiveContext, tasks: TaskReader | None) -> str | None:
    """Give the task that a model declares, or that the graph of the one under test shows.

    It is stored, and a campaign that has read its outputs in another way keeps to that.
    """
    calibration = context.calibration
    if tasks and not calibration.keys() & {"task", "kinds"}:
        declared = (each.target.traits.task for each in (context.model, *context.others))
        task = next((each for each in declared if each in (*NEEDS, DETECTION)), None)
        # A tolerance beside no task is one for numbers.
        if task := task or (context.options.tolerance is None and tasks.evident_task()) or None:
            calibration["task"] = task
    return calibration.get("task")


def _few_seeds(context: ObjectiveContext) -> Batch:
    """Give fewer of the sampled seeds if their outputs are huge, as each has many positions."""
    size = sum(prod(context.model.row_shape(name)) for name in context.model.outputs)
    rows = spread_rows(len(context.sample), max(1, _SAMPLE_NUMBERS // size))
    return take_rows(context.seeds, context.sample[rows])


def _like(first: Head, head: Scores | Values, reader: Interpreter) -> Head:
    """Another model's head, with the padding and the order of classes that the `first` has."""
    if not (isinstance(head, Scores) and isinstance(first, Scores)):
        return head
    own, wanted = (list(map(category_key, each.classes)) for each in (head, first))
    is_reordered = own != wanted and sorted(own) == sorted(wanted) and len(own) == head.shape[1]
    if own and wanted and set(own) != set(wanted) and not _are_encoded(own, wanted):
        raise InputError(
            f"{reader.model.name} has the classes {_listed(head.classes)}, and the model under "
            f"test has {_listed(first.classes)}, so their answers differ. If they mean the same, "
            "translate them in a function named as FILE.py:NAME."
        )
    pick = head.pick
    namesake = first.pick and reader.outputs.get(first.pick.name)
    if not pick and namesake and not namesake.is_float and reader.threshold is None:
        pick = first.pick  # However badly it follows the scores here.
    return replace(
        head,
        classes=first.classes,
        order=tuple(map(own.index, wanted)) if is_reordered else (),
        padding=None if isinstance(head, Picked) else first.padding,
        pick=pick,
    )


def _are_encoded(first: Sequence[str], second: Sequence[str]) -> bool:
    """Say whether one model has names for its classes, and the other only their positions."""
    positions = list(map(str, range(len(first))))
    names = second if first == positions else first if second == positions else ()
    return any(not name.lstrip("-").isdigit() for name in names)


def _listed(classes: Sequence[object]) -> str:
    return shorten(", ".join(map(str, classes)), 60, placeholder=" ...")


def _centred(head: Head, reading: Reading) -> np.ndarray:
    """Logits mean the same when shifted."""
    values = reading.model.device.fetch(head.read(reading.sample)).astype(float)
    if isinstance(head, Scores):
        values = (values - values.max(axis=-1, keepdims=True)).clip(min=-10)
    return values
