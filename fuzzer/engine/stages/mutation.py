"""From a task's parents to a batch of valid children, on the device."""

from functools import partial

from fuzzer.engine.components import Components
from fuzzer.engine.tasks import INHERITED, Task
from mutators import EachInput
from mutators.device import Batch
from mutators.draws import Draws
from mutators.recording import Recorded

_FEW_ROWS = 64  # As in a mutator's first turns, which are not worth compiling.


class MutationStage:
    def __init__(self, components: Components) -> None:
        self._components, self._device = components, components.model.device
        self._recorded: dict[tuple[str, int, int], Recorded] = {}

    def children(self, task: Task, centres: Batch, draws: Draws) -> Batch:
        components, device, count = self._components, self._device, len(task.seeds)
        breed = partial(self._breed, task.stage, task.inputs // count)
        # A user's mutator may do anything with its arrays and its generator.
        if not (device.compiles and isinstance(components.mutators.get(task.stage), EachInput)):
            return breed(self._parents(task), centres, draws)
        if task.inputs <= min(_FEW_ROWS, components.batch_size // 8):
            batch = breed(task.parents, task.centres, Draws(components.settings.seed, task.step))
            return device.put_batch(batch)
        recorded = self._recorded.setdefault((task.stage, count, task.inputs), Recorded(breed))
        return components.domain.in_order(recorded(self._parents(task), centres, draws))

    def _parents(self, task: Task) -> Batch:
        return {
            s.name: self._device.put(task.parents[s.name]) for s in self._components.domain.mutable
        }

    def _breed(
        self, stage: str, fanout: int, parents: Batch, centres: Batch, draws: Draws
    ) -> Batch:
        domain, device = self._components.domain, draws.device
        copies = {
            each.name: device.repeat(device.cast(parents[each.name], each.working_dtype), fanout)
            for each in domain.mutable
        }
        children = copies if stage == INHERITED else self._components.mutators[stage](copies, draws)
        return domain.project(children, centres, device)
