"""Where a projective model loses crossing arcs, by its marks alone and with its pointer.

python experiments/crossing_arcs.py MODEL GOLD.conllu
"""

import argparse
from collections import Counter
from pathlib import Path

import torch

from semiparse_models.network.model import make_batches
from semiparse_models.parsing.labelling import ArcLabels, Labeller
from semiparse_models.storage.serialization import load_model
from semiparse_models.treebank.conll import read_treebank
from semiparse_models.treebank.pseudo_projective import deprojectivize, deprojectivize_by_scores
from semiparse_models.treebank.trees import descendants, nonprojective_words, read_tree

FATES = FOUND, OUT_OF_REACH, LEFT, MISPLACED = (
    "found",
    "true head not below the predicted one",
    "not lowered",
    "lowered to another word",
)


def lowered(heads: list[int], labels: ArcLabels) -> dict[str, list[int]]:
    marks, odds = (
        {word: each for word, each in enumerate(field, 1) if each}
        for field in (labels.marks, labels.head_log_odds)
    )
    return {
        "marks": deprojectivize(heads, labels.names, marks),
        "pointer": deprojectivize_by_scores(heads, odds),
    }


def fate(word: int, gold: list[int], projective: list[int], final: list[int]) -> str:
    if final[word] == gold[word]:
        return FOUND
    if gold[word] not in [projective[word], *descendants(projective, projective[word], excluding=word)]:
        return OUT_OF_REACH
    return LEFT if final[word] == projective[word] else MISPLACED


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("gold", type=Path)
    arguments = parser.parse_args()
    model, sentences = load_model(arguments.model), read_treebank(arguments.gold)
    counts = {"marks": Counter(), "pointer": Counter()}
    for batch in make_batches(sentences, model):
        encoding = model.encoder([sentences[index] for index in batch])
        best = model.distribution(model.part_scores(encoding), encoding.lengths).argmax.tolist()
        labeller = Labeller(model, encoding)
        for b, index in enumerate(batch):
            gold = read_tree(sentences[index])
            heads, words = best[b][: len(gold)], range(1, len(gold))
            labels = labeller.predict(torch.tensor([(b, heads[word], word) for word in words]))
            for way, final in lowered(heads, labels).items():
                counts[way].update(fate(word, gold, heads, final) for word in nonprojective_words(gold))
                counts[way]["attached"] += sum(final[word] == gold[word] for word in words)
    print(f"| lowered by | {' | '.join(FATES)} | UAS |\n{'| --- ' * (len(FATES) + 2)}|")
    for way, count in counts.items():
        uas = 100 * count["attached"] / sum(map(len, sentences))
        print(f"| {way} | {' | '.join(str(count[each]) for each in FATES)} | {uas:.2f} |")


if __name__ == "__main__":
    main()
