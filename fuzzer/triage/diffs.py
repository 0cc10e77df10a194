"""How a text differs from another, by words."""

import re
from difflib import SequenceMatcher

_LONGEST_KEPT, _MOST_CHANGES = 60, 12
_MOST_MATCHED = 1000  # Without its rule for common words, the matcher takes quadratic time.


def text_pieces(text: str) -> list[str]:
    """Split a text into words and single marks, with what cannot be seen written as an escape."""
    pieces = re.findall(r"\w+|\W", text)
    return [each if each.isprintable() else ascii(each)[1:-1] for each in pieces]


def word_diff(before: str, after: str) -> str:
    """Mark what is `[-removed-]` and `{+added+}`, as git does. It is empty for equal texts."""
    old, new = text_pieces(before), text_pieces(after)
    matcher, parts = SequenceMatcher(None, old, new, autojunk=len(new) > _MOST_MATCHED), []
    for kind, a, b, c, d in matcher.get_opcodes() if before != after else ():
        lost, added = _shortened("".join(old[a:b])), _shortened("".join(new[c:d]))
        changed = f"[-{lost}-]" * bool(lost) + f"{{+{added}+}}" * bool(added)
        parts.append(lost if kind == "equal" else changed)
    return "".join(parts[: 2 * _MOST_CHANGES]) + " ..." * (len(parts) > 2 * _MOST_CHANGES)


def _shortened(text: str) -> str:
    half = _LONGEST_KEPT // 2
    return text if len(text) <= _LONGEST_KEPT else f"{text[:half]} ... {text[-half:]}"
