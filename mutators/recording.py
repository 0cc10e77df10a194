"""Compile a function that draws random numbers, which a compiler would take for constants.

Its draws are recorded and become arguments, so one mutator serves all three array libraries.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from copy import copy, deepcopy
from typing import Any, TypeVar

from mutators.draws import Draws

T = TypeVar("T", bound=Hashable)
_Choices = tuple[Any, ...]


class Recorded:
    """`function(*arrays, draws)` for arrays of one shape. It must not touch `draws.generator`.

    One dry run notes what it draws. From then on the numbers are drawn first, and passed to a
    compiled program. Each outcome of its `one_of` calls has a program of its own.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._options: dict[_Choices, Sequence[Any]] = {}
        """What is chosen from next, after some choices."""
        self._programs: dict[_Choices, tuple[list[Callable[[Draws], Any]], Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        *arrays, draws = arguments
        choices: _Choices = ()
        while choices in self._options:
            choices += (draws.one_of(self._options[choices]),)
        if choices not in self._programs:
            choices = self._record(arrays, draws, choices)
        needs, program = self._programs[choices]
        return program(arrays, [need(draws) for need in needs])

    def _record(self, arrays: list[Any], draws: Draws, known: _Choices) -> _Choices:
        """Record a call's draws. It takes only choices from `draws`, as any later call would."""
        choices, needs = list[Any](), list[Callable[[Draws], Any]]()
        spare = copy(draws)
        spare.generator = deepcopy(draws.generator)

        def choose(options: Sequence[Any]) -> Any:
            self._options[tuple(choices)] = options
            choices.append(known[len(choices)] if known[len(choices) :] else draws.one_of(options))
            return choices[-1]

        def supply(need: Callable[[Draws], Any]) -> Any:
            needs.append(need)
            return need(spare)

        def program(arrays: list[Any], numbers: list[Any]) -> Any:
            made: Iterator[Any] = iter(choices)
            given = iter(numbers)
            scripted = _Scripted(spare, lambda _: next(made), lambda _: next(given))
            return self._function(*arrays, scripted)

        noting = _Scripted(spare, choose, supply)
        draws.device.dry_run(lambda *given: self._function(*given, noting), *arrays)
        self._programs[tuple(choices)] = needs, draws.device.compiled(program)
        return tuple(choices)


class _Scripted(Draws):
    def __init__(self, like: Draws, choose: Callable[..., Any], supply: Callable[..., Any]) -> None:
        """It has no `generator`, whose numbers would be compiled in."""
        self.device, self._bulk = like.device, like._bulk
        self._choose, self._supply = choose, supply

    def one_of(self, options: Sequence[T]) -> T:
        return self._choose(options)

    def supplied(self, need: Callable[[Draws], Any]) -> Any:
        return self._supply(need)
