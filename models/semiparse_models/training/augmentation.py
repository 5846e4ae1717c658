"""Data augmentation for the segmenter, set by a recipe's `[variants]` table.

It adds what real text often has and treebanks seldom do: other casing, typography and spacing, and synthetic
abbreviations, citations, emoji and quotations, built from the treebank's own words.
"""

import re
import string
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from random import Random

from semiparse_models.recipes.schema import VariantSettings
from semiparse_models.treebank.sentence import HEAD, Sentence
from semiparse_models.treebank.tokens import Token

Tokens = list[Token]
Transform = Callable[[Tokens], Tokens]

_CASES: tuple[Callable[[str], str], ...] = (str.upper, str.upper, str.lower, str.capitalize)
_OPENING, _CLOSING = "([{“‘«¿¡", ".,;:!?)]}”»…"
_TYPESET = {"--": "—", "---": "—", "...": "…"}


_ABBREVIATED = re.compile(r"[^\W\d]+\.")
_PREFIXED = re.compile(r"([^\W\d]{1,5}-)[^\W\d]+")
_MIN_ABBREVIATIONS = 10
_MIN_GROUP_SIZE = 3


_STOPS = (".", "!", "?")
_PAIRS = [('"', '"')] * 3 + [("(", ")")] * 2 + [("'", "'"), ("[", "]")]
_EMOTICONS = (":)", ":(", ";)", ":-)", ":-(", ":D", ":P", ":/", ";-)", "<3")
_SYMBOLS = [*map(chr, [*range(0x1F300, 0x1F650), *range(0x2600, 0x2700)])]
_NUMBERS = [(1, 9), (1, 99), (1, 999), (1800, 2030)]
_ACCENTED = "éééáàâäãåçèêëíîïñóôöøúüßłšž"
_BULLETS = "--**•+◦▪"


def random_case(rng: Random) -> Transform:
    case = rng.choice(_CASES)

    def recased(tokens: Tokens) -> Tokens:
        if case is str.capitalize:  # Title case: a token that follows no space, such as `n't`, is left alone.
            starts = [True, *(token.space for token in tokens)]
            return [
                token._replace(form=token.form[:1].upper() + token.form[1:]) if start else token
                for token, start in zip(tokens, starts, strict=False)
            ]
        return [Token(case(token.form), token.space, tuple(map(case, token.words))) for token in tokens]

    return recased


def typeset(tokens: Tokens) -> Tokens:
    """Use curly quotes, em dashes and the ellipsis character."""
    result = []
    for before, token in zip([Token(""), *tokens], tokens, strict=False):
        opens = (before.space or before.form in _OPENING) and not token.space
        form = {'"': "“", "'": "‘"}.get(token.form, token.form) if opens else token.form
        form = _TYPESET.get(form) or form.replace("'", "’").replace('"', "”")
        result.append(token._replace(form=form))
    return result


def attach_punctuation(tokens: Tokens) -> Tokens:
    """Remove the space between punctuation and its word, which a pre-tokenized treebank always has."""
    result, quoting = list(tokens), False
    for index, token in enumerate(tokens):
        quoting ^= (is_quote := token.form == '"')
        is_dash = token.form in ("—", "--")
        if index and (
            (token.form[0] in _CLOSING and is_punctuation(token)) or is_dash or (is_quote and not quoting)
        ):
            before = result[index - 1]
            result[index - 1] = before._replace(space=before.space and before.form[-1] == token.form[0])
        if index + 1 < len(tokens) and (token.form in _OPENING or is_dash or (is_quote and quoting)):
            result[index] = token._replace(space=False)
    return result


def detach_punctuation(tokens: Tokens) -> Tokens:
    """Put a space on each side of punctuation."""
    return [
        token._replace(space=token.space or is_punctuation(token) or is_punctuation(following))
        for token, following in zip(tokens, [*tokens[1:], tokens[-1]], strict=True)
    ]


def toggle_final_space(tokens: Tokens) -> Tokens:
    """In a script without spaces, add or remove the space after the sentence. Both styles are common."""
    if any(token.space for token in tokens[:-1]) or tokens[-1].form.isascii():
        return tokens
    return [*tokens[:-1], tokens[-1]._replace(space=not tokens[-1].space)]


def is_punctuation(token: Token) -> bool:
    return all(unicodedata.category(character)[0] == "P" for character in token.form)


class Lexicon:
    """The treebank's words, names and prefixes that synthetic text is built from."""

    def __init__(self, treebank: Sequence[Sentence]) -> None:
        tagged = {pair for sentence in treebank for pair in zip(sentence.words, sentence.tags, strict=True)}
        self.forms = {word for word, _ in tagged}
        forms = sorted(self.forms)
        self.words = [word for word in forms if word.isalpha() and word.islower() and len(word) > 3]
        self.acronyms = [word for word in forms if word.isupper() and word[-1].isalpha() and len(word) < 5]
        # Exclude names that are also common words, or `C. The` would be learnt as one sentence.
        names = {word for word, tag in tagged if tag == "PROPN" and word.isalpha() and word.istitle()}
        self.names = sorted(names - {word.title() for word, tag in tagged if tag != "PROPN"})
        prefixes = Counter(match[1].lower() for word in forms if (match := _PREFIXED.fullmatch(word)))
        self.prefixes = [prefix for prefix, count in prefixes.items() if count >= _MIN_GROUP_SIZE]
        self.symbol_words = _group_by_symbols(
            [word for word in forms if len(word) > 2 and word[-1].isalnum()]
        )
        self.speech_tags = [tag for sentence in treebank for tag in _speech_tags(sentence)]
        self.keeps_full_stops = len([*filter(_ABBREVIATED.fullmatch, forms)]) >= _MIN_ABBREVIATIONS


def _group_by_symbols(words: Sequence[str]) -> list[list[str]]:
    """Group words by the symbols in them, so that rare patterns are sampled as often as common ones."""
    groups = defaultdict(list)
    for word in words:
        if symbols := frozenset(re.findall(r"\W", word)) - {" "}:
            groups[word[0] in symbols, word[1].isdigit(), symbols].append(word)
    return [group for group in groups.values() if len(group) >= _MIN_GROUP_SIZE]


def _speech_tags(sentence: Sentence) -> Iterator[Tokens]:
    """Phrases such as `she said`: a subject of one or two words, and a verb with a clausal complement."""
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


class Augmenter:
    """Randomly rewrites the tokens of a paragraph."""

    def __init__(self, treebank: Sequence[Sentence], settings: VariantSettings) -> None:
        self._settings, self._rng = settings, Random()
        self._lexicon = lexicon = Lexicon(treebank)
        abbreviates = lexicon.words and lexicon.names and lexicon.keeps_full_stops
        changes = [  # (change, sampling weight, precondition)
            (self._add_abbreviation, 4, abbreviates),
            (self._add_bracketed_abbreviation, 1, abbreviates),
            (self._add_final_homograph, 1, abbreviates and settings.before_numbers),
            (self._shorten, 2, abbreviates),
            (self._add_numbered_reference, 2, abbreviates),
            (self._add_title_or_initials, 3, abbreviates),
            (self._add_final_capital_or_number, 4, lexicon.words),
            (self._add_citation, 2, lexicon.words),
            (self._add_prefixed_word, 2, lexicon.words and lexicon.prefixes),
            (self._add_symbol_word, 3, lexicon.symbol_words),
            (self._add_speech_tag, 2, lexicon.speech_tags),
            (self._add_unseen_word, 4 if abbreviates else 3, lexicon.words),  # Lest all be abbreviations.
            (self._add_emoji, 4, True),
            (self._add_unit_mark, 1, True),
            (self._vary_final_punctuation, 1, True),
        ]
        self._changes = [change for change, weight, needed in changes if needed for _ in range(weight)]

    def augment(self, paragraph: Sequence[Tokens], rng: Random) -> list[Tokens]:
        self._rng, rate = rng, self._settings.text
        sentences = [
            rng.choice(self._changes)(sentence) if rng.random() < rate else sentence for sentence in paragraph
        ]
        if rng.random() < rate:
            sentences = self._enclose(sentences)
        if rng.random() < rate / 3:
            sentences[0] = self._list_marker() + sentences[0]
        transforms = [
            (typeset, rate),
            (attach_punctuation, rate),
            (detach_punctuation, rate / 10),
            (toggle_final_space, rate),
            (random_case(rng), self._settings.capitals),
        ]
        for transform, probability in transforms:
            if rng.random() < probability:
                sentences = list(map(transform, sentences))
        return sentences

    def _add_abbreviation(self, tokens: Tokens) -> Tokens:
        """`approx. the`, or `, ed. (`: a full stop that does not end the sentence."""
        rng = self._rng
        added = [Token(self._abbreviation(self._settings.abbreviations))]
        if rng.random() < 0.3:
            added += _bracket("()", [self._number() if rng.random() < 0.7 else self._word()])
        if rng.random() < 0.3:
            added = _append(added, ",")
        return self._insert(tokens, added, before=lambda token: not token.form[0].isupper())

    def _add_bracketed_abbreviation(self, tokens: Tokens) -> Tokens:
        """`(trans. Name)`: even before a capital, no sentence ends just after a bracket opens."""
        names = [Token(self._rng.choice(self._lexicon.names)) for _ in range(self._rng.randint(1, 2))]
        added = [Token(self._abbreviation(self._settings.abbreviations)), *names]
        return self._insert(tokens, _bracket("()", added))

    def _add_numbered_reference(self, tokens: Tokens) -> Tokens:
        """`Vol. 3`, or `sec. 14b`."""
        rng, word = self._rng, self._abbreviation(self._settings.before_numbers)
        number = self._number().form + self._word().form[0] * (rng.random() < 0.25)
        added = [Token(word.capitalize() if rng.random() < 0.5 else word), Token(number)]
        return self._insert(tokens, _bracket("()", added) if rng.random() < 0.2 else added)

    def _add_final_homograph(self, tokens: Tokens) -> Tokens:
        """`modern art.`: what is an abbreviation before a number is a word at the end of a sentence."""
        word = self._rng.choice(self._settings.before_numbers).removesuffix(".")
        return _with_final_word(tokens, word) if word.islower() else tokens

    def _shorten(self, tokens: Tokens) -> Tokens:
        """`Prices sank.`: a rare word with a full stop ends even a very short sentence."""
        rng, (body, stop) = self._rng, _split_final_punctuation(tokens)
        kept = list(takewhile(lambda token: token.form.isalpha(), body[: rng.randint(1, 3)]))
        if not (kept and stop):
            return tokens
        if rng.random() < 0.5:
            kept[0] = Token(self._word().form.capitalize())
        return _with_final_word(kept + stop, min(self._word().form, self._word().form, key=len))

    def _add_title_or_initials(self, tokens: Tokens) -> Tokens:
        """`Prof. Name`, or `A. B. Name`, perhaps after another name."""
        rng, titles = self._rng, self._settings.before_names
        initials = [rng.choice(self._lexicon.names)[0] + "." for _ in range(rng.choice([1, 1, 2]))]
        forms = [rng.choice(titles)] if titles and rng.random() < 0.5 else initials
        added = [*map(Token, forms), Token(rng.choice(self._lexicon.names))]
        if rng.random() < 0.15:
            return added + tokens
        name = [Token(rng.choice(self._lexicon.names))]
        return self._insert(tokens, rng.choice([[], [], [], name, _append(name, ",")]) + added)

    def _add_final_capital_or_number(self, tokens: Tokens) -> Tokens:
        """`vitamin A.` or `was 12.`, where the full stop ends the sentence."""
        rng = self._rng
        first, second = (rng.choice(self._lexicon.words)[0].upper() for _ in range(2))
        form = rng.choice([first, first, self._number().form, rng.choice(self._lexicon.acronyms or [first])])
        if any("&" in word for word in self._lexicon.acronyms) and rng.random() < 0.2:
            form = f"{first}&{second}"
        return _with_final_word(tokens, form)

    def _add_citation(self, tokens: Tokens) -> Tokens:
        """`flood.[1][2]`, or `flood [some note].`"""
        rng = self._rng
        notes: Tokens = []
        for _ in range(rng.choice([1, 1, 2, 3])):
            inside = [self._number()] if rng.random() < 0.8 else [self._word(), self._word()]
            notes = _with_final_space(notes, False) + _bracket("[]", inside)
        body, stop = _split_final_punctuation(tokens)
        if stop and rng.random() < 0.6:
            return _with_final_space(tokens, False) + notes
        cut = len(body) if rng.random() < 0.5 else rng.randrange(len(body) + 1)
        if not cut or not (cut == len(body) or body[cut - 1].space):
            return tokens
        return (
            _with_final_space(body[:cut], rng.random() < 0.5)
            + _with_final_space(notes, body[cut - 1].space)
            + tokens[cut:]
        )

    def _add_emoji(self, tokens: Tokens) -> Tokens:
        rng = self._rng
        emoji = Token(rng.choice(_EMOTICONS if rng.random() < 0.4 else _SYMBOLS))
        if len(emoji.form) == 1 and rng.random() < 0.5:
            return self._insert(tokens, [emoji])
        body = _split_final_punctuation(tokens)[0] if rng.random() < 0.6 else tokens
        return [*_with_final_space(body, len(emoji.form) > 1 or rng.random() < 0.6), emoji]

    def _add_unit_mark(self, tokens: Tokens) -> Tokens:
        """`27"`: a quotation mark that is not part of a pair."""
        return self._insert(tokens, _append([self._number()], self._rng.choice(['"', '"', "'", "°"])))

    def _vary_final_punctuation(self, tokens: Tokens) -> Tokens:
        body, stop = _split_final_punctuation(tokens)
        form = self._rng.choice(["!", "?", "!!", "!!!", "!!!!", "??", "???", "?!"])
        return [*body, stop[0]._replace(form=form)] if stop else tokens

    def _add_prefixed_word(self, tokens: Tokens) -> Tokens:
        """A new word with a hyphenated prefix that the treebank does not split off."""
        return self._insert_word(tokens, self._rng.choice(self._lexicon.prefixes) + self._word().form)

    def _add_unseen_word(self, tokens: Tokens) -> Tokens:
        """A made-up word, often with an accent, which must stay one token."""
        rng = self._rng
        letters = [*self._word().form[: rng.randint(2, 4)], *self._word().form[-rng.randint(1, 4) :]]
        if rng.random() < 0.6:
            letters[rng.randrange(len(letters))] = rng.choice(_ACCENTED)
        form = "".join(letters)
        return self._insert_word(tokens, form.capitalize() if rng.random() < 0.3 else form)

    def _add_symbol_word(self, tokens: Tokens) -> Tokens:
        """A treebank word that contains a symbol, such as `'90s` or a URL, in a new context."""
        form = self._rng.choice(self._rng.choice(self._lexicon.symbol_words))
        return self._insert_word(tokens, re.sub("[0-9]", lambda _: self._rng.choice(string.digits), form))

    def _add_speech_tag(self, tokens: Tokens) -> Tokens:
        """`"Is it?" she asked.` is one sentence."""
        rng = self._rng
        body, stop = _split_final_punctuation(tokens)
        if not (body and stop) or any('"' in token.form for token in body):
            return tokens
        mark = rng.choice(",?!") if stop[0].form == "." else stop[0].form
        tag = rng.choice(self._lexicon.speech_tags)
        if len(tag) == 2 and self._lexicon.names and rng.random() < 0.4:
            tag = [Token(rng.choice(self._lexicon.names)), tag[1]]
        return _bracket('""', _append(body, mark)) + _append(tag, ".")

    def _enclose(self, sentences: list[Tokens]) -> list[Tokens]:
        """Put quotes or brackets around a few sentences, which remain separate sentences."""
        rng = self._rng
        first = rng.randrange(len(sentences))
        last = min(first + rng.randrange(4), len(sentences) - 1)
        opening, closing = rng.choice(_PAIRS)
        if not _split_final_punctuation(sentences[last])[1]:
            return sentences
        result = list(sentences)
        result[first] = [Token(opening, space=False), *result[first]]
        result[last] = _append(result[last], closing)
        if opening == '"' and self._lexicon.speech_tags and rng.random() < 0.4:
            head, *rest = _append(rng.choice(self._lexicon.speech_tags), rng.choice(",,:"))
            result[first] = [head._replace(form=head.form[0].upper() + head.form[1:]), *rest, *result[first]]
        return result

    def _list_marker(self) -> Tokens:
        if self._rng.random() < 0.6:
            return [Token(self._rng.choice(_BULLETS))]
        return _append([Token(str(self._rng.randint(1, 12)))], self._rng.choice("..)"))

    def _insert_word(self, tokens: Tokens, form: str) -> Tokens:
        """Insert a word inside the sentence, or just before its final punctuation."""
        body, stop = _split_final_punctuation(tokens)
        if body and stop and self._rng.random() < 0.3:
            return _with_final_word(tokens, form)
        return self._insert(tokens, [Token(form)])

    def _insert(self, tokens: Tokens, added: Tokens, before: Callable[[Token], bool] = bool) -> Tokens:
        """Insert tokens at a random space inside the sentence, if there is one."""
        positions = [at for at in range(1, len(tokens)) if tokens[at - 1].space and before(tokens[at])]
        if not positions:
            return tokens
        position = self._rng.choice(positions)
        return tokens[:position] + added + tokens[position:]

    def _abbreviation(self, known: Sequence[str]) -> str:
        if known and self._rng.random() < 0.4:
            return self._rng.choice(known)
        start = self._word().form[: self._rng.randint(2, 4)]
        while start in self._lexicon.forms:  # A full stop after a real word would end the sentence.
            start += self._word().form[-1]
        return start + "."

    def _word(self) -> Token:
        return Token(self._rng.choice(self._lexicon.words))

    def _number(self) -> Token:
        return Token(str(self._rng.randint(*self._rng.choice(_NUMBERS))))


def _split_final_punctuation(tokens: Tokens) -> tuple[Tokens, Tokens]:
    return (tokens[:-1], tokens[-1:]) if tokens[-1].form in _STOPS else (tokens, [])


def _with_final_space(tokens: Tokens, space: bool = True) -> Tokens:
    return [*tokens[:-1], *(token._replace(space=space) for token in tokens[-1:])]


def _with_final_word(tokens: Tokens, form: str) -> Tokens:
    body, stop = _split_final_punctuation(tokens)
    return [*_with_final_space(body), Token(form, space=False), *stop] if body and stop else tokens


def _append(tokens: Tokens, symbol: str) -> Tokens:
    return [*_with_final_space(tokens, False), Token(symbol)]


def _bracket(pair: str, tokens: Tokens) -> Tokens:
    return _append([Token(pair[0], space=False), *tokens], pair[1])
