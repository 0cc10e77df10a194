"""Join the words of an option that takes several."""

from collections.abc import Iterator
from math import inf

from fuzzer.options.parsing import name_and_numbers

_MOST_NUMBERS = {
    "--range": 2,
    "--size": 2,
    "--epsilon": inf,
    "--scale": inf,
    "--mean": inf,
    "--std": inf,
}


def joined(args: list[str]) -> Iterator[str]:
    """Make `--range image 0 1` or `--mean .5 .4 .3` one value for the parser."""
    rest = list(args)
    while rest:
        option, equals, attached = rest[0].partition("=")
        if option not in _MOST_NUMBERS:
            yield rest.pop(0)
            continue
        rest[:1] = [attached] if equals else []
        words = [rest.pop(0)] if rest and not rest[0].startswith("--") else []
        while (
            rest
            and name_and_numbers(rest[0].replace(",", " "))[0] is None
            and len(name_and_numbers(" ".join(words))[1]) < _MOST_NUMBERS[option]
        ):
            words.append(rest.pop(0))
        yield f"{option}={' '.join(words)}"
