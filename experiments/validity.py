"""Count the sentences of a CoNLL-U file that UD's validator rejects, at its highest level.

python experiments/validity.py PARSED.conllu LANGUAGE
"""

import argparse
from collections import Counter
from pathlib import Path

from udtools.validator import Validator

from semiparse_models.treebank.conll import read_treebank

ANY_ERROR, TWO_ARGUMENTS = "any error", "two subjects or objects"


def error_rates(path: Path, language: str) -> dict[str, float]:
    """The percentage of sentences that have each kind of error. Warnings are not counted."""
    incidents = Validator(lang=language, level=5, output=None).validate_files([str(path)]).error_tracker
    errors = {(each.testid, each.sentid) for each in incidents if not each.is_warning()}
    errors |= {(TWO_ARGUMENTS, sentence) for kind, sentence in errors if kind.startswith("too-many-")}
    errors |= {(ANY_ERROR, sentence) for _, sentence in errors}
    counts, total = Counter(kind for kind, _ in errors), len(read_treebank(path))
    return {
        kind: 100 * counts[kind] / total for kind in [ANY_ERROR, TWO_ARGUMENTS, *dict(counts.most_common())]
    }


def describe(rates: dict[str, float]) -> str:
    return ", ".join(f"{kind} {rate:.2f}%" for kind, rate in rates.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parsed", type=Path)
    parser.add_argument("language")
    arguments = parser.parse_args()
    print(describe(error_rates(arguments.parsed, arguments.language)))
