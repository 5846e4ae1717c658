"""Writing trees, and what is known about them, into sentences."""

from collections.abc import Iterable, Sequence

from semiparse_models.network.batching import batches
from semiparse_models.network.model import Model
from semiparse_models.parsing.decoding import Options, Tree, decode
from semiparse_models.treebank.sentence import BLANK, DEPREL, HEAD, Sentence

_BEST_TREE = Options()


def annotate(
    model: Model, sentences: Sequence[Sentence], options: Options = _BEST_TREE, numbers: Sequence[int] = ()
) -> list[list[Sentence]]:
    """The parses of each sentence, best first. `numbers` stand in for missing IDs in k-best lists."""
    if model.recipe.tags:
        require_tags(sentences)
    numbers = numbers or range(1, len(sentences) + 1)
    parses: list[list[Sentence]] = [[] for _ in sentences]
    for batch in batches(sentences, model):
        for index, trees in zip(
            batch, decode(model, [sentences[index] for index in batch], options), strict=True
        ):
            for rank, tree in enumerate(trees, 1):
                parse = _with_tree(sentences[index], tree)
                parses[index].append(_ranked(parse, tree, rank, numbers[index]) if options.kbest else parse)
    return parses


def require_tags(sentences: Iterable[Sentence]) -> None:
    for sentence in sentences:
        if set(sentence.tags) == {BLANK}:
            raise sentence.error(
                "the model needs part-of-speech tags, and this sentence has none: "
                "fill in the UPOS column, or use a model trained with --set tags=false"
            )


def _with_tree(sentence: Sentence, tree: Tree) -> Sentence:
    sentence = sentence.with_columns({HEAD: [str(head) for head in tree.heads[1:]], DEPREL: tree.labels})
    if tree.head_probabilities is None:
        return sentence
    probabilities = {"HeadProb": tree.head_probabilities, "LabelProb": tree.label_probabilities}
    misc = {key: [f"{value:.4f}" for value in values] for key, values in probabilities.items()}
    return sentence.with_misc(misc).with_comment("tree_prob", f"{tree.probability:.4g}")


def _ranked(sentence: Sentence, tree: Tree, rank: int, number: int) -> Sentence:
    if rank > 1:
        sentence = sentence.without_comments(("newdoc", "newpar"))  # A document starts only once.
    sentence = sentence.with_comment("sent_id", f"{sentence.comment('sent_id') or number}-{rank}")
    return sentence.with_comment("rank", str(rank)).with_comment("score", f"{tree.score:.4f}")
