"""A made-up language with all that a pipeline learns. Its annotation is model-labelled.

Nouns take `-s` in the plural and verbs `ge-…-t` in the past. `-ke` is "and", `del` is `de el`, and one noun
has a space in it. The same sentences can be written in a script without spaces.
"""

import random

from tests.models.support import SMALL

NOUNS = ["lumo", "taru", "pesko", "virna", "holm", "dakra", "sol mare"]
VERBS = ["mir", "kapt", "laud"]
SMALL_PIPELINE = [
    *SMALL,
    "tagger.size=32",
    "segmenter.buckets=2048",
    "segmenter.size=8",
    "segmenter.lstm_size=16",
    "segmenter.lstm_layers=1",
    "segmenter.update_words=150",
    "segmenter.learning_rate=0.02",
]


def treebank(size, seed=0, nouns=NOUNS):
    rng = random.Random(seed)
    return "".join(_written(_sentence(rng, nouns)) for _ in range(size))


def without_spaces(size, seed=0):
    rng = random.Random(seed)
    words = ["山", "河水", "大风", "雨", "白云天", "火光"]
    sentences = ([*rng.choices(words, k=rng.randint(2, 5)), "。"] for _ in range(size))
    return "".join(
        f"# text = {''.join(forms)}\n"
        + "".join(f"{n}\t{form}\t_\t_\t_\t_\t{n - 1}\tdep\t_\t_\n" for n, form in enumerate(forms, 1))
        + "\n"
        for forms in sentences
    )


def _sentence(rng, nouns):
    """Tokens, each a form and its words: (form, lemma, UPOS, XPOS, FEATS, head, label)."""

    def noun(head, label):
        lemma, plural = rng.choice(nouns), rng.random() < 0.5
        features = f"Gender=Neut|Number={'Plur' if plural else 'Sing'}"
        return lemma + "s" * plural, lemma, "NOUN", "N" + "S" * plural, features, head, label

    lemma, past = rng.choice(VERBS), rng.random() < 0.5
    verb = (
        f"ge{lemma}t" if past else lemma,
        lemma,
        "VERB",
        "V",
        f"Tense={'Past' if past else 'Pres'}",
        0,
        "root",
    )
    form, *subject = noun(2, "nsubj")
    tokens = [(word[0], [word]) for word in [(form.capitalize(), *subject), verb, noun(2, "obj")]]
    if (kind := rng.randrange(3)) == 1:
        second = noun(3, "conj")
        tokens.append((second[0] + "ke", [second, ("ke", "ke", "CCONJ", "C", "_", 4, "cc")]))
    elif kind == 2:
        parts = [("de", "de", "ADP", "P", "_", 6, "case"), ("el", "el", "DET", "D", "_", 6, "det")]
        owner = noun(3, "nmod")
        tokens += [("del", parts), (owner[0], [owner])]
    return [*tokens, (".", [(".", ".", "PUNCT", ".", "_", 2, "punct")])]


def _written(tokens):
    lines, count = [f"# text = {' '.join(form for form, _ in tokens[:-1])}."], 0
    for index, (form, words) in enumerate(tokens, 2):
        misc = "SpaceAfter=No" if index == len(tokens) else "_"
        if len(words) > 1:
            lines.append("\t".join([f"{count + 1}-{count + len(words)}", form, *"_______", misc]))
        for word in words:
            count += 1
            lines.append("\t".join(map(str, [count, *word, "_", misc if len(words) == 1 else "_"])))
    return "\n".join(lines) + "\n\n"
