"""Training with `--teacher` and `--unlabelled`."""

import gzip
import shutil
from collections import Counter
from unittest.mock import Mock

import pytest
import torch
from accelerate import Accelerator

from semiparse_models import Parser, limits
from semiparse_models.corpus import shards
from semiparse_models.corpus.job import Format
from semiparse_models.network.embedders import HashedEmbedder
from semiparse_models.network.scorers import Biaffine
from semiparse_models.recipes.loading import load_recipe
from semiparse_models.storage.folder import TEACHER_PARSES
from semiparse_models.storage.serialization import load_config
from semiparse_models.training import distillation
from semiparse_models.training.parser_trainer import ParserTrainer
from tests.models.processes import in_two_processes
from tests.models.support import QUICK, conll, contents, metrics, read, toy_treebank, train_arguments

# It has every label of the toy grammar, but none of its words.
ONE_SENTENCE = conll(
    ("x", "X", 2, "det"),
    ("y", "X", 0, "root"),
    *(("z", "X", 2, label) for label in ["amod", "nsubj", "obj", "case", "nmod", "obl:near", "punct"]),
)


def tokens(size, seed=7):
    return "".join(" ".join(sentence.words) + "\n" for sentence in read(toy_treebank(size, seed)))


@pytest.fixture
def arguments(toy_model, few, tmp_path, write):
    def make(*changes, text=None, output="student", train=few, format="tokens", teacher=toy_model):
        unlabelled = write(tokens(12) if text is None else text, "unlabelled.txt")
        options = ["--teacher", teacher, "--unlabelled", unlabelled, "--unlabelled-format", format]
        return [*train_arguments(train, tmp_path / output, "epochs=1", *changes, dev=few), *map(str, options)]

    return make


def test_the_student_learns_what_only_the_teacher_knows(command, arguments, write, tmp_path):
    changes = [*QUICK, "epochs=5", "training.unlabelled_share=1"]
    train = write(ONE_SENTENCE, "one.conllu")
    command(*arguments(*changes, text=tokens(80), train=train))
    command(*arguments(*changes, output="alone", train=train)[:-6])
    assert metrics(tmp_path / "alone")[-1]["dev_las"] < 30 < 85 < metrics(tmp_path / "student")[-1]["dev_las"]
    assert not (tmp_path / "student" / TEACHER_PARSES).exists()
    assert "of `unlabelled.txt`, as parsed by `model`" in (tmp_path / "student/README.md").read_text()


def test_raw_text_teaches_every_column_and_the_vocabulary_stays_the_treebanks(
    command, arguments, write, tmp_path
):
    train = write(command("parse", "--text", "The dogs barked at a cat.").out, "train.conllu")
    text = gzip.compress("\ufeffThe cats slept.\r\n\r\nSome birds\r\nsang loudly.".encode())
    tagger = 'tagger.columns=["LEMMA", "UPOS"]'
    outcome = command(*arguments(tagger, text=text, train=train, format="text", teacher="built-in"))
    assert "11.1% of the teacher's words have labels that the treebank lacks (advmod)" in outcome.err
    started = metrics(tmp_path / "student")[0]
    assert [started[key] for key in ("words", "unlabelled_sentences", "unlabelled_words")] == [7, 2, 9]
    assert "advmod" not in (tmp_path / "student/config.json").read_text()
    assert "The card of its teacher says" in (tmp_path / "student/README.md").read_text()


def test_a_teacher_can_borrow_a_segmenter(command, arguments, tmp_path):
    given = arguments(text="A dog sees a letter. The old bird likes a dog.", format="text")
    assert "borrow one with --segmenter" in command(*given, status=1).err
    command(*given, "--segmenter", "built-in")
    assert metrics(tmp_path / "student")[0]["unlabelled_words"] == 13


def test_a_treebank_gives_only_its_words_and_no_dev_sentence_is_learnt(command, arguments, few, monkeypatch):
    learnt, plan = [], ParserTrainer.plan
    monkeypatch.setattr(
        ParserTrainer, "plan", lambda self, epoch: learnt.extend(self.distilled) or plan(self, epoch)
    )
    words = ["a", "letter", "likes", "a", "letter", "."]
    wrong = conll(*((word, "X", head, "dep") for head, word in enumerate(words)))
    command(*arguments(text=few.read_text() + wrong, format="conllu"))
    assert [(each.sentence.words, each.heads) for each in learnt] == [(words, [-1, 2, 3, 0, 5, 3, 3])]


def test_an_interrupted_teacher_goes_on_where_it_stopped(command, arguments, tmp_path, monkeypatch):
    def parse_three(executor, shard):
        parsed.append(shard.first_line)
        if len(parsed) == 3:
            raise KeyboardInterrupt
        return parse(executor, shard)

    parsed, parse, changes = [], distillation._parse, ["training.checkpoint_minutes=0"]
    monkeypatch.setattr(shards, "_TEXT_CHARACTERS", 100)
    command(*arguments(*changes, output="whole"))
    monkeypatch.setattr(distillation, "_parse", parse_three)
    command(*arguments(*changes), status=130)
    command(*arguments(*changes), "--resume")
    assert [count for _, count in sorted(Counter(parsed).items())][:4] == [1, 1, 2, 1]
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "student")}) == 1


def test_a_model_that_was_not_yet_replaced_is_not_taken_for_the_result(
    command, arguments, tmp_path, monkeypatch
):
    command(*arguments()[:-6])
    with monkeypatch.context() as patch:
        patch.setattr(distillation, "_parse", Mock(side_effect=KeyboardInterrupt))
        command(*arguments(), "--overwrite", status=130)
    assert "give --overwrite again" in command(*arguments(), "--resume", status=1).err
    (tmp_path / "student" / TEACHER_PARSES).write_bytes(b"damaged")
    command(*arguments(), "--overwrite")
    assert metrics(tmp_path / "student")[0]["unlabelled_words"] > 0


def test_a_column_that_the_text_lacks_is_not_learnt_as_empty(command, arguments, write, monkeypatch):
    learnt, plan = [], ParserTrainer.plan
    monkeypatch.setattr(
        ParserTrainer, "plan", lambda self, epoch: learnt.extend(self.distilled) or plan(self, epoch)
    )
    train = write(command("parse", "--text", "The dogs barked at a cat.").out, "train.conllu")
    text = "# global.columns = ID FORM UPOS HEAD DEPREL\n1\tCats\t_\t_\t_\n"
    command(
        *arguments(
            'tagger.columns=["UPOS", "FEATS"]', text=text, train=train, format="conllu", teacher="built-in"
        )
    )
    assert [example.annotated for example in learnt] == [{"UPOS"}]


def test_resuming_needs_the_same_text_and_parses_nothing_again(command, arguments, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ParserTrainer, "finish", Mock(side_effect=KeyboardInterrupt))
        command(*arguments(), status=130)
    before = contents(tmp_path / "student")
    for other in (arguments()[:-6], arguments(text=tokens(3))):
        assert "or with another --from or --teacher" in command(*other, "--resume", status=1).err
    assert contents(tmp_path / "student") == before
    monkeypatch.delattr(distillation, "_parse")
    command(*arguments(), "--resume")
    assert Parser.load(tmp_path / "student").parse([["a"]])[0][0]["head"] == 0


def test_two_processes_share_the_text(command, arguments, tmp_path):
    text = "".join(line + " " * 50_000 + "\n" for line in tokens(5).splitlines())  # Three shards.
    changes = ["loss=crf", "network.dropout=0", "hashed.dropout=0"]
    in_two_processes(arguments(*changes, text=text, output="two"))
    command(*arguments(*changes, text=text))
    one, two = metrics(tmp_path / "student"), metrics(tmp_path / "two")
    assert one[0]["unlabelled_words"] == two[0]["unlabelled_words"] > 0
    assert two[1]["loss"] == pytest.approx(one[1]["loss"], rel=1e-4)


@pytest.mark.parametrize(("size", "share"), [(10, 0.3), (7, 1), (1, 0.2)])
def test_no_sentence_comes_twice_before_all_have_come_once(size, share):
    recipe = load_recipe("tiny", [f"training.unlabelled_share={share}"])
    stream = [
        each for epoch in range(1, 11) for each in distillation.share_of_epoch(range(size), epoch, recipe)
    ]
    passes = [stream[start : start + size] for start in range(0, len(stream), size)]
    assert [sorted(each) for each in passes] == [list(range(size))] * round(10 * share)
    assert size == 1 or passes[0] != passes[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": ""}, "no new sentence"),
        ({"text": toy_treebank(1, seed=9)}, "line 1: this is a line of a treebank"),
        ({"text": b"caf\xe9"}, "--encoding"),
        ({"text": "word " * 1000}, "over the limit of 4,000 characters"),
        ({"format": "jsonl"}, "must be text, lines, tokens or conllu"),
        ({"teacher": "nowhere"}, "no such folder"),
        (
            {"teacher": "built-in", "train": conll(("a", "X", 0, "ROOT"), ("b", "X", 1, "OBJ"))},
            "the same treebank",
        ),
    ],
)
def test_a_bad_input_leaves_the_old_model(
    command, arguments, toy_model, tmp_path, write, monkeypatch, options, message
):
    monkeypatch.setattr(limits, "UNLABELLED_CHARACTERS", 4000)
    if "train" in options:
        options = options | {"train": write(options["train"], "other.conllu")}
    before = contents(shutil.copytree(toy_model, tmp_path / "student"))
    assert message in command(*arguments(**options), "--overwrite", status=1).err
    assert before.items() <= contents(tmp_path / "student").items()


def test_what_else_is_refused(command, arguments, toy_model, tmp_path):
    teacher = shutil.copytree(toy_model, tmp_path / "teacher")
    assert (
        "never changes it"
        in command(*arguments(teacher=teacher, output="teacher"), "--overwrite", status=1).err
    )
    assert "need each other" in command(*arguments()[:-4], status=1).err
    assert "predicts none" in command(*arguments("tags=true"), status=1).err
    (tmp_path / "student").mkdir(exist_ok=True)
    (tmp_path / "student" / TEACHER_PARSES).write_text("Mine.")
    assert f"does not delete: {TEACHER_PARSES}" in command(*arguments(), status=1).err


def test_a_teacher_parses_in_the_runs_mixed_precision(toy_model, write, tmp_path, monkeypatch):
    seen = {}

    def record(cls):
        def forward(self, *arguments, original=cls.forward):
            seen[cls] = torch.is_autocast_enabled("cpu")
            return original(self, *arguments)

        monkeypatch.setattr(cls, "forward", forward)

    record(HashedEmbedder)
    record(Biaffine)
    accelerator, config = Accelerator(cpu=True), load_config(toy_model)
    monkeypatch.setattr(accelerator, "autocast", lambda: torch.autocast("cpu", torch.bfloat16))
    teacher = distillation.Teacher("toy", toy_model, None, [write(tokens(3))], Format.tokens, None)
    assert len(teacher.examples(config.recipe, config.vocabulary, [], tmp_path, accelerator)) == 3
    assert seen == {HashedEmbedder: True, Biaffine: False}
