"""Made-up sentences, with what real text often has and a treebank seldom. They are of its own words."""

import re
import string
from collections.abc import Callable, Sequence
from random import Random

from semiparse_models.recipes.schema import VariantSettings
from semiparse_models.training import styles
from semiparse_models.training.lexicon import Lexicon
from semiparse_models.training.styles import Tokens
from semiparse_models.treebank.sentence import Sentence
from semiparse_models.treebank.tokens import Token

_STOPS = (".", "!", "?")
_PAIRS = [('"', '"')] * 3 + [("(", ")")] * 2 + [("'", "'"), ("[", "]")]
_EMOTICONS = (":)", ":(", ";)", ":-)", ":-(", ":D", ":P", ":/", ";-)", "<3")
_SYMBOLS = [*map(chr, [*range(0x1F300, 0x1F650), *range(0x2600, 0x2700)])]
_NUMBERS = [(1, 9), (1, 99), (1, 999), (1800, 2030)]
_ACCENTED = "éééáàâäãåçèêëíîïñóôöøúüßłšž"
_BULLETS = "--**•+◦▪"


class Variants:
    def __init__(self, treebank: Sequence[Sentence], settings: VariantSettings) -> None:
        self._settings, self._chance = settings, Random()
        self._lexicon = lexicon = Lexicon(treebank)
        abbreviates = lexicon.words and lexicon.names and lexicon.keeps_full_stops
        changes = [  # Each with its weight, and with what it needs.
            (self._abbreviated, 2, abbreviates),
            (self._numbered, 2, abbreviates),
            (self._named, 2, abbreviates),
            (self._ending_oddly, 4, lexicon.words),
            (self._cited, 2, lexicon.words),
            (self._prefixed, 2, lexicon.words and lexicon.prefixes),
            (self._with_an_odd_word, 3, lexicon.odd_words),
            (self._spoken, 2, lexicon.speech_tags),
            (self._foreign, 3, lexicon.words),
            (self._pictured, 4, True),
            (self._measured, 1, True),
            (self._emphatic, 1, True),
        ]
        self._changes = [change for change, weight, needed in changes if needed for _ in range(weight)]

    def vary(self, paragraph: Sequence[Tokens], chance: Random) -> list[Tokens]:
        self._chance, share = chance, self._settings.text
        sentences = [
            chance.choice(self._changes)(each) if chance.random() < share else each for each in paragraph
        ]
        if chance.random() < share:
            sentences = self._enclosed(sentences)
        if chance.random() < share / 3:
            sentences[0] = self._marker() + sentences[0]
        chosen = [
            (styles.typeset, share),
            (styles.tight, share),
            (styles.loose, share / 10),
            (styles.other_end, share),
            (styles.random_case(chance), self._settings.capitals),
        ]
        for style, odds in chosen:
            if chance.random() < odds:
                sentences = list(map(style, sentences))
        return sentences

    def _abbreviated(self, tokens: Tokens) -> Tokens:
        """`approx. the`, or `, ed. (`: a full stop that the sentence goes on after."""
        chance = self._chance
        added = [Token(self._abbreviation(self._settings.abbreviations))]
        if chance.random() < 0.3:
            added += _between("()", [self._number() if chance.random() < 0.7 else self._word()])
        if chance.random() < 0.3:
            added = _followed(added, ",")
        return self._inserted(tokens, added, before=lambda token: not token.form[0].isupper())

    def _numbered(self, tokens: Tokens) -> Tokens:
        """`Vol. 3`."""
        word = self._abbreviation(self._settings.before_numbers)
        added = [Token(word.capitalize() if self._chance.random() < 0.5 else word), self._number()]
        return self._inserted(tokens, _between("()", added) if self._chance.random() < 0.2 else added)

    def _named(self, tokens: Tokens) -> Tokens:
        """`Prof. Name`, or `A. B. Name`."""
        chance, titles = self._chance, self._settings.before_names
        initials = [chance.choice(self._lexicon.names)[0] + "." for _ in range(chance.choice([1, 1, 2]))]
        forms = [chance.choice(titles)] if titles and chance.random() < 0.5 else initials
        added = [*map(Token, forms), Token(chance.choice(self._lexicon.names))]
        if chance.random() < 0.15:
            return added + tokens
        return self._inserted(
            tokens, [Token(chance.choice(self._lexicon.names))] * (chance.random() < 0.2) + added
        )

    def _ending_oddly(self, tokens: Tokens) -> Tokens:
        """`vitamin A.` or `was 12.`, where the full stop is the sentence's."""
        chance = self._chance
        first, second = (chance.choice(self._lexicon.words)[0].upper() for _ in range(2))
        form = chance.choice(
            [first, first, self._number().form, chance.choice(self._lexicon.acronyms or [first])]
        )
        if any("&" in word for word in self._lexicon.acronyms) and chance.random() < 0.2:
            form = f"{first}&{second}"
        body, stop = _without_stop(tokens)
        return [*_spaced(body), Token(form, space=False), *stop] if body and stop else tokens

    def _cited(self, tokens: Tokens) -> Tokens:
        """`flood.[1][2]`, or `flood [some note].`"""
        chance = self._chance
        notes: Tokens = []
        for _ in range(chance.choice([1, 1, 2, 3])):
            inside = [self._number()] if chance.random() < 0.8 else [self._word(), self._word()]
            notes = _spaced(notes, False) + _between("[]", inside)
        body, stop = _without_stop(tokens)
        if stop and chance.random() < 0.6:
            return _spaced(tokens, False) + notes
        cut = len(body) if chance.random() < 0.5 else chance.randrange(len(body) + 1)
        if not cut or not (cut == len(body) or body[cut - 1].space):
            return tokens
        return _spaced(body[:cut], chance.random() < 0.5) + _spaced(notes, body[cut - 1].space) + tokens[cut:]

    def _pictured(self, tokens: Tokens) -> Tokens:
        chance = self._chance
        picture = Token(chance.choice(_EMOTICONS if chance.random() < 0.4 else _SYMBOLS))
        if len(picture.form) == 1 and chance.random() < 0.5:
            return self._inserted(tokens, [picture])
        body = _without_stop(tokens)[0] if chance.random() < 0.6 else tokens
        return [*_spaced(body, len(picture.form) > 1 or chance.random() < 0.6), picture]

    def _measured(self, tokens: Tokens) -> Tokens:
        """`27"`: a quotation mark that opens and closes nothing."""
        return self._inserted(tokens, _followed([self._number()], self._chance.choice(['"', '"', "'", "°"])))

    def _emphatic(self, tokens: Tokens) -> Tokens:
        body, stop = _without_stop(tokens)
        form = self._chance.choice(["!", "?", "!!", "!!!", "!!!!", "??", "???", "?!"])
        return [*body, stop[0]._replace(form=form)] if stop else tokens

    def _prefixed(self, tokens: Tokens) -> Tokens:
        """A prefix whose hyphen the treebank does not split at, on another word."""
        return self._with_word(tokens, self._chance.choice(self._lexicon.prefixes) + self._word().form)

    def _foreign(self, tokens: Tokens) -> Tokens:
        """A word never seen, often with an accent. It is one token, however it starts or ends."""
        chance = self._chance
        letters = [*self._word().form[: chance.randint(2, 4)], *self._word().form[-chance.randint(1, 4) :]]
        if chance.random() < 0.6:
            letters[chance.randrange(len(letters))] = chance.choice(_ACCENTED)
        form = "".join(letters)
        return self._with_word(tokens, form.capitalize() if chance.random() < 0.3 else form)

    def _with_an_odd_word(self, tokens: Tokens) -> Tokens:
        """One with a sign in it, such as `'90s` or an address, in new surroundings."""
        form = self._chance.choice(self._chance.choice(self._lexicon.odd_words))
        return self._with_word(tokens, re.sub("[0-9]", lambda _: self._chance.choice(string.digits), form))

    def _spoken(self, tokens: Tokens) -> Tokens:
        """`"Is it?" she asked.` is one sentence."""
        chance = self._chance
        body, stop = _without_stop(tokens)
        if not (body and stop) or any('"' in token.form for token in body):
            return tokens
        mark = chance.choice(",?!") if stop[0].form == "." else stop[0].form
        tag = chance.choice(self._lexicon.speech_tags)
        if len(tag) == 2 and self._lexicon.names and chance.random() < 0.4:
            tag = [Token(chance.choice(self._lexicon.names)), tag[1]]
        return _between('""', _followed(body, mark)) + _followed(tag, ".")

    def _enclosed(self, sentences: list[Tokens]) -> list[Tokens]:
        """A few sentences in quotes or brackets stay a few sentences."""
        chance = self._chance
        first = chance.randrange(len(sentences))
        last = min(first + chance.randrange(4), len(sentences) - 1)
        opening, closing = chance.choice(_PAIRS)
        if not _without_stop(sentences[last])[1]:
            return sentences
        result = list(sentences)
        result[first] = [Token(opening, space=False), *result[first]]
        result[last] = _followed(result[last], closing)
        if opening == '"' and self._lexicon.speech_tags and chance.random() < 0.4:
            head, *rest = _followed(chance.choice(self._lexicon.speech_tags), chance.choice(",,:"))
            result[first] = [head._replace(form=head.form[0].upper() + head.form[1:]), *rest, *result[first]]
        return result

    def _marker(self) -> Tokens:
        if self._chance.random() < 0.6:
            return [Token(self._chance.choice(_BULLETS))]
        return _followed([Token(str(self._chance.randint(1, 12)))], self._chance.choice("..)"))

    def _with_word(self, tokens: Tokens, form: str) -> Tokens:
        """Inside the sentence, or last before its stop."""
        body, stop = _without_stop(tokens)
        if body and stop and self._chance.random() < 0.3:
            return [*_spaced(body), Token(form, space=False), *stop]
        return self._inserted(tokens, [Token(form)])

    def _inserted(self, tokens: Tokens, added: Tokens, before: Callable[[Token], bool] = bool) -> Tokens:
        """At a space inside the sentence, if there is one."""
        places = [at for at in range(1, len(tokens)) if tokens[at - 1].space and before(tokens[at])]
        if not places:
            return tokens
        place = self._chance.choice(places)
        return tokens[:place] + added + tokens[place:]

    def _abbreviation(self, known: Sequence[str]) -> str:
        if known and self._chance.random() < 0.6:
            return self._chance.choice(known)
        start = self._word().form[: self._chance.randint(2, 4)]
        while start in self._lexicon.forms:  # After a real word, the full stop is the sentence's.
            start += self._word().form[-1]
        return start + "."

    def _word(self) -> Token:
        return Token(self._chance.choice(self._lexicon.words))

    def _number(self) -> Token:
        return Token(str(self._chance.randint(*self._chance.choice(_NUMBERS))))


def _without_stop(tokens: Tokens) -> tuple[Tokens, Tokens]:
    return (tokens[:-1], tokens[-1:]) if tokens[-1].form in _STOPS else (tokens, [])


def _spaced(tokens: Tokens, space: bool = True) -> Tokens:
    return [*tokens[:-1], *(token._replace(space=space) for token in tokens[-1:])]


def _followed(tokens: Tokens, sign: str) -> Tokens:
    return [*_spaced(tokens, False), Token(sign)]


def _between(pair: str, tokens: Tokens) -> Tokens:
    return _followed([Token(pair[0], space=False), *tokens], pair[1])
