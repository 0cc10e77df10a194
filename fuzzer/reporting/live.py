"""What a running campaign prints."""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

from tqdm import tqdm

from corpus.schema import Finding
from fuzzer.engine.components import Components
from fuzzer.engine.progress import Progress
from fuzzer.objectives.protocols import HasNotes
from fuzzer.record.settings import Budget
from fuzzer.reporting.domain import domain_lines
from fuzzer.reporting.text import finding_line, runtime_text
from fuzzer.reporting.wording import counted, printable
from mutators.device import row_count

_ANNOUNCED_PER_CAUSE = 3
_FIRST_PLAIN_LINE = 2.0
_LONGEST_SILENCE = 300.0


class Silent:
    def say(self, text: str) -> None: ...

    def started(self, components: Components, directory: Path, budget: Budget) -> None: ...

    def found(self, finding: Finding) -> None: ...

    def advanced(self, progress: Progress) -> None: ...

    def close(self) -> None: ...


class Terminal(Silent):
    """Facts go to standard output; progress goes to standard error, as a bar on a terminal."""

    def __init__(self) -> None:
        self._causes: Counter[str] = Counter()
        self._bar: Any = None
        self._budget = Budget()
        self._last: Progress | None = None
        self._rate = 0.0
        self._pause = self._next_line = _FIRST_PLAIN_LINE

    def say(self, text: str) -> None:
        tqdm.write(printable(text), sys.stdout)
        sys.stdout.flush()

    def started(self, components: Components, directory: Path, budget: Budget) -> None:
        runtime = runtime_text(components.model.target.environment, components.model.batched)
        self.say(f"Model:    {components.model.name} ({runtime})")
        lines = (line for space in components.domain.inputs for line in domain_lines(space))
        self.say("Domain:   " + "\n          ".join(lines))
        for other in components.context.others:
            self.say(
                f"Against:  {other.name} ({runtime_text(other.target.environment, other.batched)})"
            )
        for title, note in (
            components.objective.notes if isinstance(components.objective, HasNotes) else ()
        ):
            self.say(f"{title + ':':10}{note}")
        for note in components.harness.uncompared:
            self.say(f"Unread:   {note}")
        for note in components.randomness:
            self.say(f"Random:   {note}")
        seeds = row_count(components.context.seeds)
        limits = (
            "each run as it is" if components.settings.objective_options.sweep else _limits(budget)
        )
        self.say(f"Campaign: {directory} ({counted(seeds, 'seed')}, {limits})\n")
        self._budget = budget
        if sys.stderr.isatty():
            bounded = budget.seconds or budget.executions
            layout = "{percentage:3.0f}%|{bar:10}| {desc}" if bounded else "{desc}"
            self._bar = tqdm(total=1.0, bar_format=layout, leave=False, dynamic_ncols=True)

    def found(self, finding: Finding) -> None:
        self._causes[finding.cause] += 1
        if self._causes[finding.cause] <= _ANNOUNCED_PER_CAUSE:
            self.say(finding_line(finding))

    def advanced(self, progress: Progress) -> None:
        if self._last is None:
            self._last, self._rate = progress, progress.executions / max(progress.seconds, 1e-9)
            self._next_line = progress.seconds + self._pause
        elif (elapsed := progress.seconds - self._last.seconds) > 0.5:
            self._last, self._rate = (
                progress,
                (progress.executions - self._last.executions) / elapsed,
            )
        line = (
            f"{progress.seconds:,.0f} s, {self._rate:,.0f} exec/s, "
            f"corpus {progress.corpus_size:,}, findings {progress.findings:,}"
        )
        if progress.coverage:
            line += ", covered {covered:,} of {total:,}".format(**progress.coverage)
        if progress.closest:
            line += printable(f", closest {progress.closest[1]:.2g} ({progress.closest[0]})")
        if self._bar is not None:
            spent = zip(
                (progress.seconds, progress.executions),
                (self._budget.seconds, self._budget.executions),
                strict=True,
            )
            self._bar.n = min(1.0, max((used / limit for used, limit in spent if limit), default=0))
            self._bar.set_description_str(line)
        elif progress.seconds >= self._next_line:
            print(line, file=sys.stderr, flush=True)
            self._pause = min(2 * self._pause, _LONGEST_SILENCE)
            self._next_line = progress.seconds + self._pause

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self.say("")


def _limits(budget: Budget) -> str:
    limits = [
        budget.seconds and f"{round(budget.seconds, 1):,.12g} s",
        budget.executions and counted(budget.executions, "execution"),
        budget.findings and counted(budget.findings, "finding"),
    ]
    return "until " + (" or ".join(str(limit) for limit in limits if limit) or "it is stopped")


def display_for(verbose: bool) -> Silent:
    return Terminal() if verbose else Silent()
