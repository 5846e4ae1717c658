"""Files as treebanks, editors and other tools really write them."""

import json
import re

import conllu
import pytest

from semiparse_models import InputError, Parser
from semiparse_models.storage.serialization import load_config
from semiparse_models.training.examples import make_example
from semiparse_models.treebank.sentence import DEPREL, DEPS, HEAD, MISC
from tests.models.support import (
    CASES,
    QUICK,
    conll,
    metrics,
    read,
    run_command,
    toy_treebank,
    train_arguments,
    with_heads,
)

DIALECTS = CASES / "dialects"
GOLD = DIALECTS / "gold.conllu"
STALE = DIALECTS / "stale-probabilities.conllu"


def plus(names, blank=()):
    """The gold sentence in other columns."""
    rows = []
    for token in conllu.parse(GOLD.read_text())[0]:
        values = ["_" if name in blank else token.get(name.lower(), "#x") for name in names.split()]
        rows.append("\t".join("_" if value is None else str(value) for value in values))
    return "\n".join([f"# global.columns = {names}", *rows, "", ""])


@pytest.fixture(scope="module")
def gold_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gold")
    assert run_command(*train_arguments(GOLD, folder, *QUICK, "epochs=15")) == 0
    return folder


@pytest.fixture
def parse(command, gold_model):
    """With a model that knows the gold sentence by heart."""
    return lambda *arguments: command("parse", *arguments, "--model", gold_model)


def las(command, gold, predicted):
    return json.loads(command("evaluate", gold, predicted, "--json").out)["las"]


@pytest.mark.parametrize("name", ["plus-10-reordered", "plus-11"])
def test_only_the_declared_head_and_label_change(command, parse, write, name):
    text = (DIALECTS / f"{name}.conllup").read_text()
    assert parse(write(re.sub(r"\t\d\t[a-z]+\t", "\t9\told\t", text))).out == text
    assert las(command, DIALECTS / f"{name}.conllup", GOLD) == 100


@pytest.mark.parametrize(
    "names", ["ID FORM HEAD DEPREL", "X:Y DEPREL HEAD FORM ID MISC", "id form head deprel"]
)
def test_declared_columns_hold_for_later_sentences_and_until_the_next_declaration(parse, write, names):
    def document(blank):
        first = plus(names, blank)
        return first + first.partition("\n")[2] + plus("ID FORM UPOS DEPREL HEAD", blank)

    assert parse(write(document(["HEAD", "DEPREL", "head", "deprel"]))).out == document([])


def test_probabilities_go_to_the_declared_misc_and_the_declaration_is_made_once(command):
    parsed = command("parse", DIALECTS / "plus-10-reordered.conllup", "--confidence", "--kbest", 2).out
    assert parsed.startswith("# global.columns")
    assert parsed.count("global.columns") == 1
    assert len(re.findall(r"\tNote=keep\|HeadProb=[\d.]+\|LabelProb=[\d.]+\tO\t\*\t_\n", parsed)) == 8


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (plus("ID FORM UPOS"), "line 1: global.columns names no HEAD or DEPREL column"),
        (plus("ID FORM HEAD DEPREL"), "line 1: global.columns names no MISC column"),
        (plus("FORM HEAD DEPREL"), "line 1: global.columns names no ID column"),
        (plus("ID FORM HEAD HEAD"), "line 1: global.columns names HEAD twice"),
        (plus("ID FORM HEAD DEPREL") + GOLD.read_text(), "line 7: 10 columns where 4 are expected"),
        (GOLD.read_text().replace("_\n", "_\t*\n"), "line 1: 11 columns where 10 are expected (name other"),
        (GOLD.read_text().replace("\t_\n", "\n"), "line 1: 9 columns where 10"),
        (GOLD.read_text().replace("nsubj\t_\t_", "nsubj"), "line 1: 8 columns where 10"),
        ("1\tDogs\tdog\tNOUN\t2\tnsubj\tB-NP\tO\n", "line 1: 8 columns where 10 are expected (the short"),
        (
            GOLD.read_text().replace("\n3", "\n\n3"),
            "line 4: the ID is '3' where 1 is expected; is there a blank",
        ),
        ((DIALECTS / "sgml-lines.conll").read_text(), "line 1: '<s id=\"1\">' is markup"),
        ('<?xml version="1.0"?>\n', "line 1: '<?xml version=\"1.0\"?>' is markup"),
        (with_heads([0]).rstrip() + "\n </s>" + "\t" * 9, "line 2: '</s>' is markup"),
    ],
    ids=lambda value: value[:30],
)
def test_what_cannot_be_followed_is_refused_with_its_cause(command, write, text, message):
    assert message in command("parse", write(text), "--confidence", status=1).err


@pytest.mark.parametrize("ending", ["\n", "\t\n", "\t\t\t\r\n"])
@pytest.mark.parametrize("name", ["eight.conll", "trailing-tab.conllu"])
def test_missing_last_columns_and_trailing_tabs_make_no_difference(command, parse, write, name, ending):
    path = write(("# sent_id = 1\n" + (DIALECTS / name).read_text()).replace("\n", ending))
    assert parse(path).out == "# sent_id = 1\n" + GOLD.read_text()
    assert las(command, path, GOLD) == las(command, GOLD, path) == 100


@pytest.mark.parametrize("name", ["eight.conll", "plus-10-reordered.conllup", "trailing-tab.conllu"])
def test_a_dialect_trains_the_model_that_the_clean_file_does(command, tmp_path, name):
    for path, folder in [(GOLD, "clean"), (DIALECTS / name, "dialect")]:
        command(*train_arguments(path, tmp_path / folder, "epochs=1", "tags=true"))
    for file in ("config.json", "model.safetensors"):
        assert (tmp_path / "clean" / file).read_bytes() == (tmp_path / "dialect" / file).read_bytes()


def test_an_empty_field_reads_as_an_underscore(command, write):
    path = DIALECTS / "empty-fields.conllu"
    filled = write(re.sub(r"\t(?=[\t\n])", "\t_", path.read_text()))
    parsed = command("parse", path, "--confidence", "--keep-heads").out
    assert parsed == command("parse", filled, "--confidence", "--keep-heads").out
    assert all(misc.startswith("HeadProb") for misc in read(parsed)[0].column(MISC))


def test_tabs_after_one_of_eight_columns_make_no_difference(parse, write):
    assert (
        parse(write((DIALECTS / "eight.conll").read_text().replace("\n", "\t\t\n", 1))).out
        == GOLD.read_text()
    )


def test_token_lists_with_fewer_fields_or_a_plain_misc_are_written_whole(gold_model):
    parser, (short,) = Parser.load(gold_model), conllu.parse((DIALECTS / "eight.conll").read_text())
    short[0]["misc"] = "Note=mine|HeadProb=2"
    (parsed,) = read(parser.parse([short], confidence=True)[0].serialize())
    assert parsed.column(DEPS) == ["_"] * 4
    assert re.fullmatch(r"Note=mine\|HeadProb=[01].\d+\|LabelProb=[01].\d+", parsed.column(MISC)[0])
    text = plus("ID FORM HEAD DEPREL")
    assert parser.parse(conllu.parse(text))[0].serialize() == text


def with_fine_tags(text, coarse):
    """Each tag in lower case in XPOS, with or without the one in UPOS."""
    return re.sub(r"\t([A-Z]+)\t_", lambda tag: f"\t{tag[1] if coarse else '_'}\t{tag[1].lower()}", text)


def test_a_model_reads_its_own_tags_and_refuses_others(command, write, tmp_path):
    coarse = toy_treebank(10)
    fine, both = with_fine_tags(coarse, False), with_fine_tags(coarse, True)
    for name, own, other in [("coarse", coarse, fine), ("fine", fine, coarse)]:
        folder = tmp_path / name
        command(*train_arguments(write(own), folder, "epochs=1", "tags=true"))
        first, second = (
            [
                each.column(MISC)
                for each in read(command("parse", write(text), "--model", folder, "--confidence").out)
            ]
            for text in (own, both)
        )
        assert first == second
        assert (
            "line 1: the tags are not the model's"
            in command("parse", write(other), "--model", folder, status=1).err
        )

    parser, foreign = Parser.load(tmp_path / "coarse"), (DIALECTS / "xpos-only.conllu").read_text()
    with pytest.raises(InputError, match=r"sentence 11: the tags are not the model's: the input has 'DT'"):
        parser.parse(conllu.parse(coarse + foreign))
    unseen = conll(*((tag, tag, "_", "_") for tag in ["INTJ", "PRON", "AUX", "ADV", "TYPO"]))
    assert len(parser.parse(conllu.parse(unseen + conll(("Hi", "TYPO", "_", "_"))))) == 2

    with pytest.raises(InputError, match="sentence 11: the tags are not"):
        parser.parse(conllu.parse(coarse + with_fine_tags(conll(("Hi", "UH", "_", "_")), False)))
    rare = with_fine_tags(conll(("Oh", "UH", "_", "_"), ("3", "CD", "_", "_")), False)
    assert len(Parser.load(tmp_path / "fine").parse(conllu.parse(rare))[0]) == 2

    arguments = train_arguments(write(coarse), tmp_path / "mixed", "tags=true")
    refusal = command(*arguments, "--dev", write(fine, "fine.conllu"), status=1).err
    assert re.search(r"fine.conllu, line 1: XPOS is read here(.|\n)*not the model's", refusal)
    assert not (tmp_path / "mixed").exists()


@pytest.mark.parametrize("loss", ["margin", "crf"])
def test_labels_are_learnt_on_and_off_the_root(command, write, tmp_path, loss):
    path = DIALECTS / "root-label-reused.conllu"
    folder = tmp_path / "model"
    command(
        *train_arguments(
            write(path.read_text() * 5),
            folder,
            *QUICK,
            "epochs=10",
            "training.update_words=30",
            f"loss={loss}",
        )
    )
    vocabulary = load_config(folder).vocabulary
    assert (vocabulary.root_labels, vocabulary.labels) == (
        ["Pred", "Coord", "ExD"],
        ["Atr", "Obj", "Pred", "Sb"],
    )
    assert command("parse", path, "--model", folder).out == path.read_text()
    headless = write(re.sub(r"\t\d\t(?=[A-Z])", "\t_\t", path.read_text()))
    assert command("parse", headless, "--model", folder, "--keep-heads").out == path.read_text()


def test_sentences_with_several_roots_train_and_are_gold(command, tmp_path):
    path = DIALECTS / "multi-root.conllx"
    outcome = command(*train_arguments(path, tmp_path, "epochs=1", "loss=crf"))
    assert "1 sentence has several roots: the one with most words below it is kept" in outcome.err
    assert (metrics(tmp_path)[0]["sentences"], metrics(tmp_path)[0]["multi_root_sentences"]) == (3, 1)
    assert "ROOT" not in load_config(tmp_path).vocabulary.labels
    assert (las(command, path, path), command("evaluate", path, path).err) == (100, "")


def test_other_roots_are_attached_to_the_largest():
    example = make_example(read(with_heads([0, 3, 0, 0], ["AuxG", "Sb", "Pred", "Pred"]))[0])
    assert (example.heads, example.sentence.labels) == ([-1, 3, 3, 0, 3], ["AuxG", "Sb", "Pred", "_"])


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ((DIALECTS / "two-roots-pred.conllu").read_text(), "line 4: a second root"),
        ((DIALECTS / "cycle-pred.conllu").read_text(), "line 1: the heads form a cycle"),
        (GOLD.read_text().replace("2\tobj", "9\tobj"), "line 3: head 9 is out of range"),
        (GOLD.read_text().replace("2\tobj", "None\tobj"), "line 3: the head 'None' is not"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_prediction_is_scored_with_a_warning(command, write, text, warning):
    outcome = command("evaluate", GOLD, write(text, "broken"), "--json")
    assert json.loads(outcome.out)["uas"] == 75
    assert f"broken, {warning}" in outcome.err
    many = command("evaluate", write(GOLD.read_text() * 8, "gold"), write(text * 8)).err.splitlines()
    assert (len(many), many[-1]) == (6, "warning: 3 more predicted sentences are not trees")


@pytest.mark.parametrize(
    "options", [[], ["--keep-heads"], ["--mbr"], ["--kbest", 2], ["--max-words", 3]], ids=str
)
def test_no_old_probability_is_left(command, options):
    parsed = command("parse", STALE, *options, status=3 if "--max-words" in options else 0).out
    assert not re.search("Prob|tree_prob", parsed)
    assert read(parsed)[0].column(MISC) == [*"______", "SpaceAfter=No", "_"]


def test_no_old_probability_is_left_in_python():
    (parsed,) = Parser.load().parse(conllu.parse(STALE.read_text()))
    assert list(parsed.metadata) == ["text"]
    assert [token["misc"] for token in parsed] == [*[None] * 6, {"SpaceAfter": "No"}, None]


def test_an_old_rank_and_score_go_and_a_corpus_keeps_its_own(parse, write):
    ranked = parse(GOLD, "--kbest", 1).out
    assert parse(write(ranked)).out == "# sent_id = 1-1\n" + GOLD.read_text()
    own = "# sent_id = a-3\n# rank = 3\n# score = 0.9\n" + GOLD.read_text()
    assert parse(write(own)).out == own


def test_deps_become_a_copy_of_a_new_tree_and_stay_with_the_old_one(parse, gold_model, write):
    (gold,) = read(GOLD.read_text())
    copy = [f"{head}:{label}" for head, label in zip(gold.column(HEAD), gold.labels, strict=True)]
    empty_node = "4.1\tdo\t_\t_\t_\t_\t_\t_\t2:conj\t_\n\n"
    enhanced = gold.with_columns({DEPS: ["2:nsubj|4.1:nsubj", *copy[1:]]})
    assert parse(write(text := str(enhanced)[:-1] + empty_node)).out == text
    for change in ({HEAD: "2012"}, {DEPREL: ["dep", *gold.labels[1:]]}, {HEAD: "____"}):
        old = str(enhanced.with_columns(change))[:-1] + empty_node
        assert parse(write(old)).out == str(gold.with_columns({DEPS: copy}))[:-1] + empty_node
        (parsed,) = Parser.load(gold_model).parse(conllu.parse(old))
        assert parsed == conllu.parse(parse(write(old)).out)[0]


def test_conll_xs_projective_columns_follow_the_new_tree(parse, write):
    (gold,) = read(GOLD.read_text())
    old = gold.with_columns({HEAD: "2012", DEPREL: "abcd", DEPS: "2012", MISC: "abcd"})
    assert parse(write(str(old))).out == str(gold.with_columns({DEPS: gold.column(HEAD), MISC: gold.labels}))


def test_a_sentence_that_goes_unparsed_keeps_no_deps(command, write):
    (gold,) = read(GOLD.read_text())
    old = write(str(gold.with_columns({DEPS: ["2:dep"] * 4})))
    assert read(command("parse", old, "--max-words", 1, status=3).out)[0].is_blank(DEPS)


def test_tags_need_a_column_to_go_to(command):
    message = command("parse", DIALECTS / "plus-no-tags.conllup", "--tag", status=1).err
    assert "line 1: global.columns names no LEMMA or FEATS or UPOS or XPOS column for --tag" in message
