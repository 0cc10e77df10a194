"""Choose where the NaN objective pursues overflow in plain arithmetic."""

from collections.abc import Iterator
from itertools import accumulate
from math import prod

import numpy as np

from fuzzer.graph.narrow import LARGEST, Narrow
from fuzzer.graph.risks import Risks
from fuzzer.graph.summaries import EXTREMES
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.objectives.goals import ORDINARY, Goal, MaskOverflow, Overflow
from fuzzer.objectives.summarising import names_for, whole_or_summary
from mutators.device import flat, spread_rows, take_rows

_OWN_GOALS = _SHARED_GOALS = 4
_LEAST_WATCHED, _WATCHED_NUMBERS = 32, 1 << 21  # For each input.
_LEAST_SEEDS, _MEASURED_NUMBERS = 8, 1 << 27
_CLIPPED = 0.95 * LARGEST


class Overflows:
    """Watches the float16 results that are largest on the seeds, and all of a small model's.

    The largest few have a goal each. The others share goals, which follow whichever of them an
    input has brought nearest to overflow, and so move on as the search does.
    """

    def __init__(self, context: ObjectiveContext, risks: Risks) -> None:
        self._context, self._risks, self._narrow = context, risks, Narrow(risks)
        growing = self._narrow.growing
        peaks = context.settled("float16 peaks", self._largest_peaks) if growing else {}
        self._peaks = {tensor: peaks[tensor] for tensor in growing if tensor in peaks}
        self.silent = list(filter(self._narrow.can_do_harm, self._peaks))
        """Where an infinity may change the answer unseen, which the float32 model can tell."""

    def goals(self) -> Iterator[Goal]:
        risks, device = self._risks, self._context.model.device
        graph = risks.graph

        def name(tensor: str) -> str:
            return f"overflow of {graph.labels[graph.host_of(tensor)]}"

        for op in graph.opened.active_ops:
            if op.kind == "product" and risks.is_float(result := op.outputs[0]):
                yield Overflow(name(result), [result], risks, device, ordinary=0.0)
        for op in self._narrow.mask_sums:
            yield MaskOverflow(f"mask of {graph.labels[op]}", op, risks, device)
        # What stays just short of overflow on a seed has been clipped, and would hide the rest.
        free = [t for t, peak in self._peaks.items() if not _CLIPPED < peak <= LARGEST]
        large = [t for t in free if self._peaks[t] > LARGEST**ORDINARY]
        first_of_peak = {self._peaks[t]: t for t in reversed(large)}
        own = [first_of_peak[peak] for peak in sorted(first_of_peak)[::-1][:_OWN_GOALS]]
        yield from (Overflow(name(tensor), [tensor], risks, device) for tensor in own)
        rest = np.array([tensor for tensor in free if tensor not in own])
        for group in np.array_split(rest, _SHARED_GOALS):
            if len(group):
                title = name(group[0]) + (" and after" if len(group) > 1 else "")
                yield Overflow(title, group.tolist(), risks, device)

    def _largest_peaks(self) -> dict[str, float]:
        context, model, growing = self._context, self._context.model, self._narrow.growing
        most = max(_LEAST_SEEDS, _MEASURED_NUMBERS // model.activations)
        sample = context.sample[spread_rows(len(context.sample), most)]
        peaks = dict.fromkeys(growing, 0.0)
        names = names_for(model, [(tensor, EXTREMES) for tensor in growing])
        for start in range(0, len(sample), context.batch_size):
            seeds = take_rows(context.seeds, sample[start : start + context.batch_size])
            found = model.attempt(model.device.put_batch(seeds), names, as_written=True)
            for tensor in growing:
                sizes = abs(flat(model.device.fetch(whole_or_summary(found, tensor, EXTREMES))))
                peak = float(np.fmax.reduce(sizes, axis=None, initial=peaks[tensor]))
                peaks[tensor] = min(peak, 2 * LARGEST)  # JSON has no infinity.
        ranked = sorted(growing, key=lambda tensor: -peaks[tensor])
        totals = accumulate(prod(model.info[tensor].shape) for tensor in ranked)
        count = max(_LEAST_WATCHED, sum(total <= _WATCHED_NUMBERS for total in totals))
        return {tensor: peaks[tensor] for tensor in ranked[:count]}
