"""Writing trees, what is known about them, and tags, into sentences."""

from collections.abc import Sequence

import torch

from semiparse_models.network.batching import batches
from semiparse_models.network.model import Model
from semiparse_models.parsing.decoding import Tree, decode
from semiparse_models.parsing.options import Options
from semiparse_models.parsing.tags import require_own_tags
from semiparse_models.treebank import leftovers
from semiparse_models.treebank.columns import DECLARATION
from semiparse_models.treebank.sentence import Sentence
from semiparse_models.treebank.tokens import NEW_DOCUMENT, NEW_PARAGRAPH

_BEST_TREE = Options()
_SAID_ONCE = (DECLARATION, NEW_DOCUMENT, NEW_PARAGRAPH)


@torch.inference_mode()
def annotate(
    model: Model, sentences: Sequence[Sentence], options: Options = _BEST_TREE, names: Sequence[str] = ()
) -> list[list[Sentence]]:
    """The parses of each sentence, best first. `names` stand in for missing IDs in k-best lists."""
    if model.recipe.tags:
        require_own_tags(sentences, model.vocabulary)
    names = names or [str(number) for number in range(1, len(sentences) + 1)]
    parses: list[list[Sentence]] = [[] for _ in sentences]
    for batch in batches(sentences, model):
        chosen = [sentences[index] for index in batch]
        encoding = model.encoder(chosen)
        tags = model.tagger.predict(encoding, chosen) if options.tag and model.tagger else [{}] * len(batch)
        for index, trees, columns in zip(batch, decode(model, encoding, chosen, options), tags, strict=True):
            sentence = leftovers.without_old_scores(sentences[index])
            # A CoNLL-U Plus file may have no place for some of them.
            columns = {name: values for name, values in columns.items() if name in sentence.columns.names}
            for rank, tree in enumerate(trees, 1):
                parse = _with_tree(sentence, tree, columns)
                parses[index].append(_ranked(parse, tree, rank, names[index]) if options.kbest else parse)
    return parses


def _with_tree(sentence: Sentence, tree: Tree, tags: dict[str, list[str]]) -> Sentence:
    heads = list(map(str, tree.heads[1:]))
    sentence = sentence.with_columns(tags | leftovers.tree_columns(sentence, heads, tree.labels))
    if tree.head_probabilities is None:
        return sentence
    probabilities = {
        leftovers.HEAD_PROBABILITY: tree.head_probabilities,
        leftovers.LABEL_PROBABILITY: tree.label_probabilities,
    }
    misc = {key: [f"{value:.4f}" for value in values] for key, values in probabilities.items()}
    return sentence.with_misc(misc).with_comment(leftovers.TREE_PROBABILITY, f"{tree.probability:.4g}")


def _ranked(sentence: Sentence, tree: Tree, rank: int, name: str) -> Sentence:
    if rank > 1:
        sentence = sentence.without_comments(lambda key: key.startswith(_SAID_ONCE))
    sentence = sentence.with_comment("sent_id", f"{sentence.comment('sent_id') or name}-{rank}")
    return sentence.with_comment(leftovers.RANK, str(rank)).with_comment(leftovers.SCORE, f"{tree.score:.4f}")
