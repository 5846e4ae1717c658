"""Write the unlabelled text of the built-in model, from the corpora of NLTK's data package.

    python experiments/unlabelled_english.py nltk_data/corpora TRAIN.conllu OUTPUT HELD-OUT.conllu...

Each source becomes one file, and so do the training sentences with noun phrases exchanged.
A passage is left out if it equals a held-out sentence, or shares eight consecutive words with one.
"""

import argparse
import random
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from semiparse_models.treebank.conll import read_treebank
from semiparse_models.treebank.sentence import FEATS, HEAD, Sentence
from semiparse_models.treebank.tokens import tokens_of

OVERLAP = 8
# The e-mails come partly from EWT's source, and the Penn Treebank has the telephone calls.
MASC_LEFT_OUT = {"email", "telephone"}
# Long noun phrases are rare in some of these roles. Subjects are left alone, as their verbs would disagree.
ROLES = ["obj", "iobj", "obl", "obl:agent", "nmod", "appos"]
MODIFIERS = ("det", "amod", "nummod", "compound", "flat", "nmod", "acl")


def joined(tokens: str) -> str:
    """Undo a tokenization where it hides what the segmenter needs: contractions and full stops."""
    text = re.sub(r" (?=n['’]t\b|['’] ?(?:s|t|d|m|ll|re|ve)\b|[.,;:?!](?!\w))", "", tokens)
    text = re.sub(r"(?<=\w’) (?=(?:s|t|d|m|ll|re|ve)\b)", "", text)
    return re.sub("`+ | ''", '"', text)


def masc(corpora: Path) -> Iterator[str]:
    for name, genre in map(str.split, (corpora / "masc_tagged/categories.txt").read_text().splitlines()):
        if (
            genre not in MASC_LEFT_OUT
            and "wsj" not in name
            and (path := corpora / "masc_tagged" / name).exists()
        ):
            lines = (re.sub(r"_[^ _]+(?= |$)", "", line) for line in path.read_text("utf-8").splitlines())
            yield from (joined(line) for line in lines if " s " not in line)  # Some lost their apostrophes.


def framenet(corpora: Path) -> Iterator[str]:
    for path in sorted((corpora / "framenet_v17/lu").glob("*.xml")):
        yield from (joined(each.text or "") for each in ElementTree.parse(path).iterfind(".//{*}text"))


def state_union(corpora: Path) -> Iterator[str]:
    for path in sorted((corpora / "state_union").glob("*.txt")):
        yield from filter(str.isascii, path.read_text("latin-1").splitlines())


def wordnet(corpora: Path) -> Iterator[str]:
    for path in sorted((corpora / "wordnet31").glob("data.*")):
        for example in re.findall(r'; "([^"\n]+ [^"\n]+ [^"\n]+)"', path.read_text("utf-8")):
            yield example + "." * (example[0].isupper() and example[-1].isalnum())


def reviews(corpora: Path) -> Iterator[str]:
    for path in sorted((corpora / "product_reviews_2").glob("*.txt")):
        yield from re.findall("##(.+)", path.read_text("utf-8"))


def noun_phrases(sentence: Sentence) -> Iterator[tuple[int, slice]]:
    """Each noun or personal pronoun, and the span that it covers with its modifiers, if that has no gap."""
    heads = [int(head) - 1 for head in sentence.column(HEAD)]

    def below(word: int, labels: tuple[str, ...] = ("",)) -> list[int]:
        children = (each for each, head in enumerate(heads) if head == word)
        kept = (child for child in children if sentence.labels[child].startswith(labels))
        return [word, *(each for child in kept for each in below(child))]

    for word, (tag, features) in enumerate(zip(sentence.tags, sentence.column(FEATS), strict=True)):
        if tag in ("NOUN", "PROPN") or "PronType=Prs" in features:
            words = below(word, MODIFIERS)
            if max(words) - min(words) + 1 == len(words):
                yield word, slice(min(words), max(words) + 1)


def recombined(train: Path) -> Iterator[str]:
    """Subtree substitution (Shi et al., 2021), as often in each role. The teacher gets only the text."""
    slots, phrases, rng = {role: [] for role in ROLES}, [], random.Random(0)
    for sentence in read_treebank(train):
        words = []  # Each with the space that follows it.
        for token in tokens_of(sentence):
            *firsts, last = token.words or [token.form]
            words += [*firsts, last + " " * token.space]
        for head, span in noun_phrases(sentence):
            if (label := sentence.labels[head]) not in ROLES or not span.start:
                continue
            before, phrase, after = map("".join, (words[: span.start], words[span], words[span.stop :]))
            if len(words) <= 20:
                slots[label].append((before, " " * phrase.endswith(" ") + after))
            if 3 <= span.stop - span.start <= 8:
                phrases.append(phrase.strip())
    for role in ROLES * 2500:
        yield rng.choice(phrases).join(rng.choice(slots[role]))


# The most words of each, as counted by spaces.
SOURCES = {
    masc: 500_000,
    framenet: 1_000_000,
    state_union: 160_000,
    wordnet: 150_000,
    reviews: 80_000,
    recombined: 250_000,
}


def keys(text: str) -> set[tuple[str, ...]]:
    words = re.findall(r"\w+", text.lower())
    return {tuple(words[start : start + OVERLAP]) for start in range(max(len(words) - OVERLAP, 0) + 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora", type=Path)
    parser.add_argument("train", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("held_out", type=Path, nargs="+")
    arguments = parser.parse_args()
    sentences = [sentence for path in arguments.held_out for sentence in read_treebank(path)]
    held_out = {key for sentence in sentences for key in keys(sentence.comment("text") or "")}
    arguments.output.mkdir(parents=True, exist_ok=True)
    for source, limit in SOURCES.items():
        given = arguments.train if source is recombined else arguments.corpora
        passages = list(dict.fromkeys(" ".join(passage.split()) for passage in source(given)))
        random.Random(0).shuffle(passages)
        words = overlaps = 0
        with open(arguments.output / f"{source.__name__}.txt", "w", encoding="utf-8") as file:
            for passage in filter(None, passages):
                if words >= limit:
                    break
                if held_out.isdisjoint(keys(passage)):
                    file.write(passage + "\n\n")
                    words += passage.count(" ") + 1
                else:
                    overlaps += 1
        print(f"{source.__name__}: {words:,} words; {overlaps} passages left out as held-out text")


if __name__ == "__main__":
    main()
