"""What a treebank has to make variants of."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from semiparse_models.training.styles import Tokens
from semiparse_models.treebank.columns import HEAD
from semiparse_models.treebank.sentence import Sentence
from semiparse_models.treebank.tokens import Token

_ABBREVIATED = re.compile(r"[^\W\d]+\.")
_PREFIXED = re.compile(r"([^\W\d]{1,5}-)[^\W\d]+")
_ENOUGH_ABBREVIATIONS = 10
_ENOUGH_OF_A_KIND = 3


class Lexicon:
    def __init__(self, treebank: Sequence[Sentence]) -> None:
        tagged = {pair for sentence in treebank for pair in zip(sentence.words, sentence.tags, strict=True)}
        self.forms = {word for word, _ in tagged}
        forms = sorted(self.forms)
        self.words = [word for word in forms if word.isalpha() and word.islower() and len(word) > 3]
        self.acronyms = [word for word in forms if word.isupper() and word[-1].isalpha() and len(word) < 5]
        # A name that is also a common word would teach that `C. The` goes on.
        names = {word for word, tag in tagged if tag == "PROPN" and word.isalpha() and word.istitle()}
        self.names = sorted(names - {word.title() for word, tag in tagged if tag != "PROPN"})
        prefixes = Counter(match[1].lower() for word in forms if (match := _PREFIXED.fullmatch(word)))
        self.prefixes = [prefix for prefix, count in prefixes.items() if count >= _ENOUGH_OF_A_KIND]
        self.odd_words = _by_signs([word for word in forms if len(word) > 2 and word[-1].isalnum()])
        self.speech_tags = [tag for sentence in treebank for tag in _speech_tags(sentence)]
        self.keeps_full_stops = len([*filter(_ABBREVIATED.fullmatch, forms)]) >= _ENOUGH_ABBREVIATIONS


def _by_signs(words: Sequence[str]) -> list[list[str]]:
    """The words that have signs in them, grouped so that a rare kind is drawn as often as a common one."""
    groups = defaultdict(list)
    for word in words:
        if signs := frozenset(re.findall(r"\W", word)) - {" "}:
            groups[word[0] in signs, word[1].isdigit(), signs].append(word)
    return [group for group in groups.values() if len(group) >= _ENOUGH_OF_A_KIND]


def _speech_tags(sentence: Sentence) -> Iterator[Tokens]:
    """Subjects of one or two words with their verbs, where the verb has a clause for its object."""
    heads = sentence.column(HEAD)
    arcs = list(zip(heads, sentence.labels, strict=True))
    for subject, arc in enumerate(arcs, 1):
        verb = str(subject + 1)
        if arc != (verb, "nsubj") or (verb, "ccomp") not in arcs:
            continue
        start = subject - 2 if subject > 1 and heads[subject - 2] == str(subject) else subject - 1
        first, *rest = forms = sentence.words[start : subject + 1]
        if all(form.isalpha() for form in forms):
            keeps_case = sentence.tags[start] == "PROPN" or len(first) == 1
            yield [Token(first if keeps_case else first.lower()), *map(Token, rest)]
