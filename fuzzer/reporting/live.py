"""What a running campaign prints."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from corpus.schema import Finding
from fuzzer.engine.components import Components
from fuzzer.engine.progress import Progress
from fuzzer.objectives.protocols import HasNotes
from fuzzer.processes.phases import Phase, between_phases, phase
from fuzzer.record.settings import Budget
from fuzzer.reporting.domain import domain_lines
from fuzzer.reporting.sizes import axis_lines
from fuzzer.reporting.text import finding_line, runtime_text
from fuzzer.reporting.wording import counted, printable
from mutators.device import row_count

_ANNOUNCED_PER_CAUSE = 3


class Silent:
    def say(self, text: str) -> None: ...

    def started(self, components: Components, directory: Path, budget: Budget) -> None: ...

    def found(self, finding: Finding) -> None: ...

    def advanced(self, progress: Progress) -> None: ...

    def close(self) -> None: ...


class Terminal(Silent):
    """Facts go to standard output; progress goes to the narrator."""

    def __init__(self) -> None:
        self._causes: Counter[str] = Counter()
        self._phases, self._phase = ExitStack(), Phase("")
        self._budget = Budget()
        self._last: Progress | None = None
        self._rate = 0.0

    def say(self, text: str) -> None:
        with between_phases():
            print(printable(text), flush=True)

    def started(self, components: Components, directory: Path, budget: Budget) -> None:
        runtime = runtime_text(components.model.target.environment, components.model.batched)
        self.say(f"Model:    {components.model.name} ({runtime})")
        lines = (line for space in components.domain.inputs for line in domain_lines(space))
        self.say("Domain:   " + "\n          ".join(lines))
        for line in axis_lines(components.context.sizes):
            self.say(f"Sizes:    {line}")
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
        for model in dict.fromkeys(components.harness.models):
            if why := model.gradient_obstacle:
                self.say(f"Gradient: estimated for {Path(model.name).name}, as {why}")
        for note in components.randomness:
            self.say(f"Random:   {note}")
        seeds = row_count(components.context.seeds)
        limits = (
            "each run as it is" if components.settings.objective_options.sweep else _limits(budget)
        )
        self.say(f"Campaign: {directory} ({counted(seeds, 'seed')}, {limits})\n")
        self._budget = budget
        self._phase = self._phases.enter_context(phase("Searching"))

    def found(self, finding: Finding) -> None:
        self._causes[finding.cause] += 1
        if self._causes[finding.cause] <= _ANNOUNCED_PER_CAUSE:
            self.say(finding_line(finding))

    def advanced(self, progress: Progress) -> None:
        if self._last is None:
            self._last, self._rate = progress, progress.executions / max(progress.seconds, 1e-9)
        elif (elapsed := progress.seconds - self._last.seconds) > 0.5:
            self._last, self._rate = (
                progress,
                (progress.executions - self._last.executions) / elapsed,
            )
        line = (
            f"{self._rate:,.{int(self._rate < 10)}f} exec/s, "
            f"corpus {progress.corpus_size:,}, findings {progress.findings:,}"
        )
        if progress.coverage:
            line += ", covered {covered:,} of {total:,}".format(**progress.coverage)
        if progress.closest:
            line += printable(f", closest {progress.closest[1]:.2g} ({progress.closest[0]})")
        spent = zip(
            (progress.seconds, progress.executions),
            (self._budget.seconds, self._budget.executions),
            strict=True,
        )
        self._phase.note(line, max((used / limit for used, limit in spent if limit), default=-1))

    def close(self) -> None:
        self._phases.close()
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
