"""From a task's parents to a batch of valid children, on the device."""

from collections.abc import Callable
from functools import partial

from fuzzer.engine.parts import Parts
from fuzzer.engine.tasks import INHERITED, Task
from mutators import EachInput
from mutators.device import Batch
from mutators.draws import Draws
from mutators.recording import Recorded


class Breeder:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._device = parts, parts.model.device
        self._ways: dict[tuple[str, int, int], Callable[..., Batch]] = {}

    def children(self, task: Task, centres: Batch, draws: Draws) -> Batch:
        domain, count = self._parts.domain, len(task.seeds)
        key = task.stage, count, task.inputs // count
        if key not in self._ways:
            breed = partial(self._breed, task.stage, task.inputs // count)
            # A user's mutator may do anything with its arrays and its generator.
            is_own = isinstance(self._parts.mutators.get(task.stage), EachInput)
            self._ways[key] = Recorded(breed) if is_own and self._device.compiles else breed
        parents = {each.name: self._device.put(task.parents[each.name]) for each in domain.mutable}
        return domain.in_order(self._ways[key](parents, centres, draws))

    def _breed(
        self, stage: str, fanout: int, parents: Batch, centres: Batch, draws: Draws
    ) -> Batch:
        domain, device = self._parts.domain, self._device
        copies = {
            each.name: device.repeat(device.cast(parents[each.name], each.working_dtype), fanout)
            for each in domain.mutable
        }
        children = copies if stage == INHERITED else self._parts.mutators[stage](copies, draws)
        return domain.project(children, centres, device)
