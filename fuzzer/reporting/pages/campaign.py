"""The page of a campaign."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath

from corpus.history import History
from corpus.store import Store
from fuzzer.inputs.hub import HubName, is_on_hub
from fuzzer.record import Record
from fuzzer.record.models import HASH_IN_NAME, ModelFile
from fuzzer.reporting.differences import difference_table
from fuzzer.reporting.domain import domain_lines
from fuzzer.reporting.pages import render
from fuzzer.reporting.pages.causes import cause_groups
from fuzzer.reporting.pages.progress import history_charts, stages
from fuzzer.reporting.results import Summary
from fuzzer.reporting.sizes import axis_lines, total_lines
from fuzzer.reporting.text import difference_line, runtime_text, worst_classes
from fuzzer.reporting.wording import counted
from mutators.domain import Domain

_FAILURES = {
    "nan": "gives NaN or infinity",
    "quantization": "disagrees with its converted twin",
    "differential": "disagrees with another model",
    "misclassification": "changes its answer after a small change",
    "metamorphic": "changes its answer where it should not",
    "property": "violates the property",
    "text": "says what it should not",
}
_ACCIDENTS = {
    "exception": "raises an error",
    "crash": "crashes",
    "hang": "hangs",
    "memory": "runs out of memory",
}
_MOST_SWEPT_CLASSES = 20


@dataclass(frozen=True)
class Verdict:
    tone: str
    word: str
    headline: str


def campaign_page(store: Store, summary: Summary, *, unfinished: bool = False) -> str:
    """Render a campaign's page, whose commands name `summary.directory`."""
    record = Record.of(store)
    domain, model = Domain.from_json(record.domain), _model_name(record.model.file)
    groups, cause_count = cause_groups(summary, domain, record.sizes.axes, store.seed)
    sweep = summary.sweep
    return render(
        "campaign",
        summary=summary,
        record=record,
        model=model,
        verdict=_verdict(summary, model),
        unfinished=unfinished,
        excerpt=record.excerpt,
        folder=shlex.quote(str(summary.directory)),
        trust=" --trust" if summary.needs_trust else "",
        difference_line=difference_line,
        differences=difference_table(summary.largest_differences, summary.seed_differences),
        groups=groups,
        cause_count=cause_count,
        swept=sweep and worst_classes(sweep["seeds"], sweep["failures"], _MOST_SWEPT_CLASSES),
        charts=list(history_charts(History.of(store.array("history")), summary)),
        stages=stages(record.payoff),
        setup=list(_setup(record, summary, domain)),
    )


def _model_name(file: ModelFile | None) -> str:
    if not file:
        return "The model"
    if is_on_hub(file.path):
        return HubName.of(file.path).title
    # A copy in the campaign's folder has its hash in its name.
    name = PurePath(file.path).name.replace(f"-{file.sha256[:HASH_IN_NAME]}", "")
    return f"{name}:{file.attribute}" if file.attribute else name


def _exact_name(file: ModelFile | None) -> str:
    if not file:
        return "In memory"
    if is_on_hub(file.path):
        return file.path  # It ends in a commit.
    return f"{_model_name(file)} (SHA-256 {file.sha256[:HASH_IN_NAME]})"


def _verdict(summary: Summary, model: str) -> Verdict:
    if summary.findings:
        usual = _FAILURES.get(summary.objective, f"fails {summary.objective}")
        kinds = (each.details.get("kind", each.details.get("effect")) for each in summary.findings)
        *first, last = dict.fromkeys(_ACCIDENTS.get(str(kind), usual) for kind in kinds)
        failures = f"{', '.join(first)}, and {last}" if first else last
        return Verdict("bad", "Broken", f"{model} {failures}")
    if summary.unexplained:
        return Verdict("warn", "Unexplained", f"At times {model} {summary.unexplained[0]}")
    if summary.is_test_set and not summary.doubts:
        tests = counted(max(summary.corpus_size, summary.seeds.total), "input")
        return Verdict("accent", "Test set", f"{model} has a test set of {tests}")
    if summary.doubts:
        return Verdict("warn", "No answer", f"The search of {model} gave no answer")
    if summary.proved and not summary.seeds.open:
        return Verdict("good", "Proved", f"{model} cannot be broken from these seeds")
    return Verdict("accent", "Nothing found", f"No input was found that breaks {model}")


def _setup(record: Record, summary: Summary, domain: Domain) -> Iterator[tuple[str, str]]:
    settings, asked = record.settings, record.settings.objective_options
    named = _exact_name(record.model.file)
    yield "Model", f"{named}; {runtime_text(record.model.environment, True)}"
    for other in record.against:
        name = other.twin or _exact_name(other.file)
        yield "Against", f"{name}; {runtime_text(other.environment, True)}"
    yield "Objective", summary.objective + (", with gradients" if settings.gradients else "")
    options = {
        "Condition": asked.condition,
        "Property": asked.property,
        "Relation": ", ".join(asked.relation) or None,
        "Target": asked.target,
        "Tolerance": asked.tolerance,
        "Decision threshold": asked.decision_threshold,
        "Oracles": ", ".join(settings.oracles) or None,
    }
    yield from ((title, str(value)) for title, value in options.items() if value is not None)
    yield "Domain", "\n".join(line for space in domain.inputs for line in domain_lines(space))
    if lines := [*axis_lines(record.sizes), *total_lines(summary.sizes)]:
        yield "Sizes", "\n".join(lines)
    if (accuracy := summary.accuracy) and accuracy["correct"] is not None:
        yield "Accuracy", f"{accuracy['correct']:.1%} on {counted(accuracy['seeds'], 'seed')}"
    yield "Random seed", str(settings.seed)
    versions = (f"{name} {v}" for name, v in record.model.environment.items() if "." in str(v))
    yield "Versions", ", ".join([f"modelfuzz {record.modelfuzz}", *versions])
