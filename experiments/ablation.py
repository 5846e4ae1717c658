"""What the constraints, the agreement of the columns, and distillation each add, over three seeds.

    python experiments/ablation.py TREEBANK_FOLDER LANGUAGE OUTPUT_FOLDER

Every model learns from every second training sentence. The text of the others is the unlabelled text.
Finished runs are not repeated.
"""

import argparse
import json
import shutil
import statistics
from pathlib import Path

from raw_text import semiparse
from validity import ANY_ERROR, TWO_ARGUMENTS, error_rates

from semiparse_models.treebank.conll import read_treebank
from semiparse_models.treebank.sentence import FEATS, UPOS, XPOS, column_of
from semiparse_models.treebank.tokens import raw_text

SEEDS = (1, 2, 3)
TEACHER = ["tags=false", "loss=crf", 'tagger.columns=["LEMMA", "UPOS", "XPOS", "FEATS"]', "epochs=15"]
DEV_SENTENCES = 100
AGREEMENT = ["tag_combinations", "label_tags", "lexicon"]
MEASURES = ["LAS", "UPOS", "UFeats", "Lemmas", "unseen combinations", TWO_ARGUMENTS, ANY_ERROR]


def train(output: Path, name: str, recipe: str, settings: list[str], *options: object) -> Path:
    files = ["--train", output / "train.conllu", "--dev", output / "dev.conllu", "--output", output / name]
    changes = [part for setting in settings for part in ("--set", setting)]
    semiparse("train", "--recipe", recipe, *files, *changes, *options, "--resume")
    return output / name


def without(model: Path, keys: list[str]) -> Path:
    """A copy of the model that lacks these parts of its vocabulary. They play no part in the loss."""
    copy = shutil.copytree(model, model.with_name("copy"), dirs_exist_ok=True)
    config = json.loads((copy / "config.json").read_bytes())
    config["vocabulary"] = {key: value for key, value in config["vocabulary"].items() if key not in keys}
    (copy / "config.json").write_text(json.dumps(config))
    return copy


def combinations(path: Path) -> list[tuple[str, ...]]:
    sentences = read_treebank(path)
    return list(zip(*(column_of(sentences, name) for name in (UPOS, XPOS, FEATS)), strict=True))


def measure(model: Path, test: Path, language: str) -> dict[str, float]:
    parsed = model.with_name("parsed.conllu")
    semiparse("parse", test, "--tag", "--model", model, "--output", parsed)
    scores = json.loads(semiparse("evaluate", test, parsed, "--align", "--json"))
    seen, found = set(combinations(model.with_name("train.conllu"))), combinations(parsed)
    unseen = {"unseen combinations": 100 * statistics.mean(each not in seen for each in found)}
    return {name: each["f1"] for name, each in scores.items()} | unseen | error_rates(parsed, language)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("treebank", type=Path)
    parser.add_argument("language")
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    treebank, output = arguments.treebank, arguments.output
    sentences, dev = (read_treebank(treebank / f"{name}.conllu") for name in ("train", "dev"))
    output.mkdir(parents=True, exist_ok=True)
    (output / "train.conllu").write_text("".join(map(str, sentences[::2])), "utf-8")
    (output / "dev.conllu").write_text("".join(map(str, dev[:DEV_SENTENCES])), "utf-8")
    (output / "text.txt").write_text(raw_text(sentences[1::2]), "utf-8")

    def measured(model: Path) -> dict[str, float]:
        return measure(model, treebank / "test.conllu", arguments.language)

    teacher = train(output, "teacher", "base", TEACHER)
    rows: dict[str, list[dict[str, float]]] = {}
    for seed in SEEDS:
        plain = train(output, f"plain-{seed}", "pipeline", [f"seed={seed}"])
        text = ["--teacher", teacher, "--segmenter", plain, "--unlabelled", output / "text.txt"]
        student = train(output, f"student-{seed}", "pipeline", [f"seed={seed}"], *text)
        rows.setdefault("none", []).append(measured(without(plain, ["at_most_one", *AGREEMENT])))
        rows.setdefault("+ one subject and object", []).append(measured(without(plain, AGREEMENT)))
        rows.setdefault("+ columns that agree", []).append(measured(plain))
        rows.setdefault("+ distillation", []).append(measured(student))
    print(f"| | {' | '.join(MEASURES)} | LAS by seed |\n{'| --- ' * (len(MEASURES) + 2)}|")
    for name, runs in (rows | {"the teacher": [measured(teacher)]}).items():
        means = (f"{statistics.mean(run[key] for run in runs):.2f}" for key in MEASURES)
        by_seed = ", ".join(f"{run['LAS']:.2f}" for run in runs)
        print(f"| {name} | {' | '.join(means)} | {by_seed} |")


if __name__ == "__main__":
    main()
