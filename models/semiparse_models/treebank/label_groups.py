"""Groups of labels, such as the subjects, of which a head takes at most one dependent.

A group is a list of shell patterns. A set of groups is a bit mask.
"""

from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase

Group = Sequence[str]


def is_in_group(label: str, group: Group) -> bool:
    """Whether the label matches a pattern, and none of those that start with `!`."""
    matches = [pattern for pattern in group if fnmatchcase(label, pattern.removeprefix("!"))]
    return bool(matches) and not any(pattern.startswith("!") for pattern in matches)


def groups_of(label: str, groups: Sequence[Group]) -> int:
    return sum(is_in_group(label, group) << bit for bit, group in enumerate(groups))


def repeats_group(heads: Sequence[int], labels: Sequence[str], members: set[str]) -> bool:
    """Whether some word has two dependents whose labels are `members` of one group."""
    pairs = zip(heads[1:], labels, strict=True)
    counts = Counter(head for head, label in pairs if head > 0 and label in members)
    return len(counts) < counts.total()
