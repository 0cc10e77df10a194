"""Choose the oracles for a model, and import only those."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from fuzzer.errors import InputError, unknown_name
from fuzzer.graph.forms import HasForms
from fuzzer.inputs.code import own_part, part_name, short_name
from fuzzer.oracles import Answer, Minimiser, Minimum, Oracle, ask
from fuzzer.properties.formula import Claim, Formula, Sum
from fuzzer.properties.region import Region
from fuzzer.targets.model import Model
from fuzzer.verification.deadline import Deadline

_DEFAULTS = ("branch", "smt")


@dataclass(frozen=True)
class InTurn:
    """Asks oracles in turn, each about what is still undecided, in the time that is left."""

    oracles: Mapping[str, Oracle]
    are_built_in: bool = False

    def prepare(self, model: Model, region: Region) -> None:
        """Let the first oracle read the model now, so that this is not taken from a time limit."""
        if prepare := getattr(self._first, "prepare", None):
            prepare(model, region)

    def decide(self, model: Model, region: Region, claim: Claim, seconds: float) -> Answer:
        return self.named_answer(model, region, claim, seconds)[1]

    def probe(self, model: Model, region: Region, claim: Claim, seconds: float) -> Answer:
        """`decide`, for a counterexample that nobody is shown. A built-in oracle has run it."""
        return self.named_answer(model, region, claim, seconds, not self.are_built_in)[1]

    def named_answer(
        self, model: Model, region: Region, claim: Claim, seconds: float, replays: bool = True
    ) -> tuple[str, Answer]:
        deadline = Deadline(seconds)
        for name, oracle in self.oracles.items():
            decide = partial(ask, oracle) if replays or not deadline.left else oracle.decide
            last = name, decide(model, region, claim, deadline.left)
            if last[1].verdict != "unknown" or last[1].is_final or not deadline.left:
                break
        return last

    def minimise(
        self, model: Model, region: Region, condition: Formula, term: Sum, seconds: float
    ) -> Minimum | None:
        if isinstance(first := self._first, Minimiser):
            return first.minimise(model, region, condition, term, seconds)
        return None

    @property
    def _first(self) -> Oracle:
        return next(iter(self.oracles.values()))


class _Unable:
    """Stands for a built-in oracle, if the model is neither trees nor a network."""

    def prepare(self, model: Model, region: Region) -> NoReturn:
        raise InputError(
            f"No built-in oracle can read {model.name}. "
            "Search it with `fuzz run --objective property`."
        )

    def decide(self, model: Model, region: Region, claim: Claim, seconds: float) -> Answer:
        self.prepare(model, region)


def choose_oracles(choice: str | Oracle | None, model: Model, threads: int | None = None) -> InTurn:
    """Make the oracles. `choice` is a built-in name, `FILE.py:NAME`, an oracle, or None."""
    if choice is None:
        return _built_in(_DEFAULTS, model, threads)
    name = choice if isinstance(choice, str) else part_name(choice)
    if (own := own_part(name, {name: choice}, "decide")) is None:
        return _built_in([name], model, threads)
    return InTurn({short_name(name): own})


def _built_in(names: Sequence[str], model: Model, threads: int | None) -> InTurn:
    known: Mapping[str, Callable[[], Oracle]]
    if _is_perceptron(model):
        from fuzzer.oracles.perceptrons import PerceptronBranch

        known, names = {"branch": PerceptronBranch}, ["branch"] if names is _DEFAULTS else names
    elif model.target.traits.may_be_trees:
        from fuzzer.oracles.trees import TreeBranch, TreeSmt

        known = {"branch": TreeBranch, "smt": TreeSmt}
    elif isinstance(model.target, HasForms):
        from fuzzer.oracles.networks import NETWORK_ORACLES

        known = {name: partial(kind, threads) for name, kind in NETWORK_ORACLES.items()}
    else:
        known = dict.fromkeys(("cert", *_DEFAULTS), _Unable)
    if unknown := [name for name in names if name not in known]:
        raise unknown_name("oracle", unknown[0], [*known, "FILE.py:NAME"])
    return InTurn({name: known[name]() for name in names}, are_built_in=True)


def _is_perceptron(model: Model) -> bool:
    if model.target.environment.get("runtime") != "scikit-learn":
        return False
    from fuzzer.verification.perceptrons.reading import is_perceptron
    from fuzzer.verification.pipelines.parts import Parts

    return is_perceptron(Parts.of(model.target))
