"""A finding's details in words."""

from collections.abc import Iterator
from typing import Any

from fuzzer.reporting.sizes import size_text
from fuzzer.reporting.wording import listing, rough_percent
from mutators.domain.tokens import quoted

EXPLAINED = {
    *("inner", "overflows", "error"),
    *("input_diff", "partner_diff"),
    *("input", "partner", "features", "minimized", "expected", "before_and_after", "seed_text"),
    *("effect", "operation", "operand", "result", "outputs", "swallowed_by", "text", "message"),
    *("output", "cell", "answers", "odd_one_out", "margin", "tolerance", "tie", "kind"),
    *("layer", "layer_error", "precision", "float32_fails_too", "repair", "batch", "served"),
    *("quantity", "position", "after", "pixels"),
    *("source", "source_text", "size", "weights", "mixed_by", "unseen", "raised_by"),
}
"""The details that have a place in the terminal's sentences or on a page."""
_LAYERS_SHOWN = 3


def explanation(details: dict[str, Any]) -> Iterator[str]:
    lines = [*_input(details), *effect_lines(details), *blame_lines(details)]
    lines += [f"Repair: {details['repair']}"] if "repair" in details else []
    return (f"  {line}" for line in lines)


def _input(details: dict[str, Any]) -> Iterator[str]:
    if "input" in details:
        yield from _shown("Input", "input", details)
    if "partner" in details and len(details.get("answers", [{}])[0].get("outputs", "")) == 0:
        yield from _shown("Transformed", "partner", details)
    before = details.get("minimized", {}).get("features", 0)
    if "input" not in details and details.get("features", 0) < before:
        yield f"Minimized to {details['features']:,} changed features, from {before:,}."


def _shown(title: str, key: str, details: dict[str, Any]) -> Iterator[str]:
    diff = details.get(f"{key}_diff")
    yield f"{title}: {details[key] if diff is None else quoted(details[key])}"
    if diff:
        yield f"{'Diff:':{len(title) + 1}} {diff}"


def effect_lines(details: dict[str, Any]) -> Iterator[str]:
    effect = details.get("effect")
    if "operation" in details:
        operand = f" for the operand {details['operand']}" if "operand" in details else ""
        verb = "has the gradient" if effect == "gradient" else "gives"
        inner = f"{details['inner']} inside " if "inner" in details else ""
        yield f"{inner}{details['operation']} {verb} {details['result']}{operand}."
    if others := details.get("overflows"):
        yield f"These overflow: {', '.join(others)}."
    if "message" in details:
        verb = f"{details.get('raised_by', 'It')} raises:" if effect == "exception" else "It"
        yield f"{verb} {details['message']}" + "." * (not details["message"].endswith("..."))
    elif effect == "output":
        yield f"Non-finite output: {', '.join(details['outputs'])}."
    elif effect == "swallowed":
        yield f"The outputs look finite: {details['swallowed_by']} silently swallows the NaN."
    elif effect == "wrapped":
        yield "The outputs look finite, but the integer type cannot hold that number."
    elif effect == "overflow":
        outputs, error = ", ".join(details["outputs"]), f"{details['error']:.0%}"
        yield f"No output is NaN, but {outputs} differs from float32's by {error} of its scale."
    elif effect == "text":
        yield f"It says: {details['text']}"
    elif effect == "difference":
        where = f"{details['output']}[{details['cell']}]: " if "cell" in details else ""
        yield where + "; ".join(f"{each['of']}: {answer_text(each)}" for each in details["answers"])
        if "position" in details:
            after = f", after {details['after']}" if "after" in details else ""
            yield f"That is at position {details['position']:,}{after}."
        if "pixels" in details:
            yield f"That is the commonest change among {details['pixels']:,} confident pixels."
        if "quantity" in details:
            size = f"The {details['quantity']} is {details['margin']:.3g}"
            yield f"{size}; the most that passes is {details['tolerance']:g}."
        elif "tolerance" in details:
            apart = f"They differ by {details['margin']:.4g}"
            yield f"{apart}; the tolerance is {details['tolerance']:g}."
        elif (
            "margin" in details
            and "probability" in details["answers"][-1]
            and "box" not in details["answers"][-1]
        ):
            tie = "; the twin has a tie" if details.get("tie") else ""
            yield f"The margin is {details['margin']:.3g} in logits{tie}."


def blame_lines(details: dict[str, Any]) -> Iterator[str]:
    if "layer_error" in details:
        error = rough_percent(details["layer_error"])
        yield f"They part ways most in {details['layer']}, after which they differ by {error}."
    elif "served" in details:
        where = f"It first appears in {details['layer']}. " if details.get("layer") else ""
        yield f"{where}Run one operation at a time, the model gives finite outputs."
    elif "layer" in details and "operation" not in details:
        yield f"It first overflows in {details['layer']}."
    if "mixed_by" in details:
        yield f"The rows of a batch first meet in {details['mixed_by']}."
    if source := details.get("source"):
        yield (
            f"At {source}: {details['source_text']}"
            if "source_text" in details
            else f"At {source}."
        )
    yield from condition_lines(details)
    if batch := details.get("batch"):
        yield f"This is as row {batch['place'] + 1} of a batch of {batch['rows']}, saved with it."
    if "float32_fails_too" in details:
        verdict = "fails too" if details["float32_fails_too"] else "does not fail"
        yield f"This is in {details['precision']}; float32 {verdict}."


def condition_lines(details: dict[str, Any]) -> Iterator[str]:
    """Say what a failure needs beside the input's values."""
    if size := details.get("size"):
        yield f"This is with {size_text(size)}, which is not the seeds' size."
    if columns := details.get("unseen"):
        yield f"This needs a category in {' and '.join(columns)} that the model has never seen."
    if layers := details.get("weights"):
        yield f"This is once {listing(list(map(_growth, layers)), _LAYERS_SHOWN)}."


def _growth(change: dict[str, Any]) -> str:
    gain, (even, odd) = change["gain"], change["offsets"]
    said = [f"grown {gain:g} times" if gain > 1 else f"shrunk to {gain:g} times its size"]
    said = said if gain != 1 else []
    if even or odd:
        said.append(f"had its biases moved by {even:g}" + f" and {odd:g} in turn" * (even != odd))
    return f"{change['layer']} has {' and '.join(said)}"


def answer_text(answer: dict[str, Any]) -> str:
    if "outputs" in answer:
        return ", ".join(f"{name} = {_number(value)}" for name, value in answer["outputs"].items())
    if "value" in answer:
        return _number(answer["value"])
    if "length" in answer:
        return f"a vector of length {answer['length']:g}"
    sure = f" ({answer['probability']:.1%})" if "probability" in answer else ""
    sure += f" (ahead by {answer['lead']:.3g})" if "lead" in answer else ""
    if "token" in answer:
        return f"token {answer['token']}{sure}"
    if "class" not in answer:
        return "nothing there"
    box = f" at {', '.join(map(_number, answer['box']))}" if "box" in answer else ""
    return f"class {answer['class']}{sure}{box}"


def _number(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.7g}"
