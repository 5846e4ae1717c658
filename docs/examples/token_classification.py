"""Train a Hugging Face token classifier with a CRF on top, by `Trainer`, and tag its sentences."""

import tempfile
from typing import Any

import torch
import typer
from torch import Tensor, nn
from transformers import AutoModelForTokenClassification, AutoTokenizer, Trainer, TrainingArguments, set_seed

from semiparse.nn import CRF

LABELS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
DATA = [
    ("Ada Lovelace lived in London", "B-PER I-PER O O B-LOC"),
    ("New Zealand honoured Ernest Rutherford", "B-LOC I-LOC O B-PER I-PER"),
    ("Kovalevskaya moved to Stockholm", "B-PER O O B-LOC"),
    ("It rained", "O O"),
]


class Tagger(nn.Module):
    def __init__(self, encoder: str) -> None:
        super().__init__()
        self.classifier = AutoModelForTokenClassification.from_pretrained(encoder, num_labels=len(LABELS))
        self.crf = CRF.from_labels(LABELS, scheme="BIO", batch_first=True)

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> dict[str, Tensor]:
        logits = self.classifier(input_ids, attention_mask=attention_mask).logits
        return {"loss": -self.crf(logits, labels, reduction="token_mean"), "logits": logits}

    @torch.no_grad()
    def tag(self, input_ids: Tensor, attention_mask: Tensor, starts_word: Tensor) -> list[list[str]]:
        logits = self.classifier(input_ids, attention_mask=attention_mask).logits
        return [[LABELS[tag] for tag in tags] for tags in self.crf.decode(logits, starts_word)]


def encode(tokenizer: Any, sentences: list[str]) -> dict[str, Tensor]:
    """A word is tagged at its first piece. [CLS], [SEP], padding and later pieces are skipped."""
    batch = tokenizer([each.split() for each in sentences], is_split_into_words=True, padding=True)
    words = [batch.word_ids(row) for row in range(len(sentences))]
    batch["starts_word"] = [[w is not None and ids.index(w) == i for i, w in enumerate(ids)] for ids in words]
    return {name: torch.tensor(batch[name]) for name in ("input_ids", "attention_mask", "starts_word")}


def main(
    encoder: str = "distilbert/distilbert-base-uncased", steps: int = 30, learning_rate: float = 1e-4
) -> None:
    set_seed(0)
    model, sentences = Tagger(encoder), [sentence for sentence, _ in DATA]
    batch = encode(AutoTokenizer.from_pretrained(encoder, add_prefix_space=True), sentences)
    labels = torch.full_like(batch["input_ids"], -100)
    labels[batch["starts_word"]] = torch.tensor([LABELS.index(y) for _, tags in DATA for y in tags.split()])
    rows = [{name: x[row] for name, x in {**batch, "labels": labels}.items()} for row in range(len(DATA))]

    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(folder, max_steps=steps, learning_rate=learning_rate, save_strategy="no")
        Trainer(model, settings, train_dataset=rows).train()

    for sentence, tags in zip(sentences, model.cpu().eval().tag(**batch), strict=True):
        print(f"{sentence}: {' '.join(tags)}")


if __name__ == "__main__":
    typer.run(main)
