"""Both backends agree with a plain interpreter on random rule systems."""

import pytest
import torch

from semiparse.deduction.analysis import program_of
from semiparse.semirings import MaxSemiring
from tests.support.random_rules import interpreter
from tests.support.random_rules.case import BATCHES, K, assert_agree, case_of, system_of
from tests.support.random_rules.features import features_of, lattice_features_of
from tests.support.random_rules.lattices import ORDERS
from tests.support.random_rules.translation import source_of, structure_of
from tests.support.schedules import force_checkpoints
from tests.support.user_semirings import LogByHand

# Between them these use every construct of the language, as the last test checks. Add seeds to fuzz.
PLAIN_SEEDS, LABELLED_SEEDS = (1, 2, 3, 4, 6, 8, 9), (5, 6, 8, 9)
TURNS = 4  # Each test compiles one system in so many. Set it to 1 to fuzz the code generator.
SYSTEMS = [
    *((seed, batch) for seed in PLAIN_SEEDS for batch in ("one", "mixed")),
    *((seed, "with labels") for seed in LABELLED_SEEDS),
]
# For each test in turn, a system that it compiles, and one that it compiles with checkpoints.
LATTICE_TURNS = [
    [(0, "grid"), (19, "grid")],
    [(8, "two spans"), (4, "grid")],
    [(22, "grid"), (8, "chain")],
    [(18, "grid with labels"), (1, "grid with labels")],
    [(21, "grid"), (24, "spans")],
    [(15, "two spans"), (25, "chain")],
]
LATTICES = [system for pair in LATTICE_TURNS for system in pair]


class TwiceTheLog(LogByHand):
    """It is traced, and its scores are lifted in PyTorch."""

    def __init__(self):
        super().__init__(temperature=2)

    def lift(self, scores, part):
        return 2 * scores


def pytest_generate_tests(metafunc):
    """PyTorch answers every query of every system. Compiling is slow, so the kernels take turns."""
    if "case" not in metafunc.fixturenames:
        return
    turn = [name for name in globals() if name.startswith("test_")].index(metafunc.function.__name__)
    compiled = {*PLAIN_SEEDS[turn % TURNS :: TURNS]}, {*LABELLED_SEEDS[turn % TURNS :: TURNS]}
    whole, checkpointed = LATTICE_TURNS[turn]
    metafunc.parametrize(
        ("seed", "batch", "backend"),
        [(seed, batch, "torch") for seed, batch in SYSTEMS + LATTICES]
        + [(seed, batch, "compiled") for seed, batch in SYSTEMS if seed in compiled[batch == "with labels"]]
        + [(*whole, "compiled"), (*checkpointed, "checkpoints")],
        indirect=["backend"],
    )


@pytest.fixture
def backend(request, monkeypatch):
    if request.param != "checkpoints":
        return request.param
    force_checkpoints(monkeypatch)
    return "compiled"


@pytest.fixture
def case(seed, batch):
    print(source_of(system_of(seed, batch)))  # Shown with a failure.
    return case_of(seed, batch)


def test_the_best_derivation(case, backend):
    dist = case.parse(backend)
    assert_agree(dist.max, case.kmax[0])
    # Derivations that tie under random scores have the same parts, but for those that are left out.
    best = case.as_given(case.best_parts)
    assert_agree(case.as_given(dist.argmax), best)
    gradient = case.as_given(dist.gradient(MaxSemiring))
    assert_agree(gradient, case.as_given(best, lambda rows: rows.sum(0)))


def test_the_k_best_derivations(case, backend):
    dist = case.parse(backend)
    assert_agree(dist.kmax(K), case.kmax)
    totals = sum(
        (counts * case.scores[name]).where(counts != 0, 0).reshape(K, len(case.count), -1).sum(2)
        for name, counts in dist.topk(K).items()
    )
    assert_agree(totals, case.kmax.nan_to_num(neginf=0))


def test_sums_over_derivations(case, backend):
    dist = case.parse(backend)
    assert_agree(dist.count, case.count)
    assert_agree(dist.log_partition, case.log_partition)
    assert_agree(dict(dist.marginals), case.marginals)


def test_the_hessian_vector_product(case, backend):
    scores = {name: part.clone().requires_grad_() for name, part in case.given().items()}
    marginals = case.parse(backend, scores).marginals
    weighted = sum((case.direction[name] * part).sum() for name, part in marginals.items())
    gradients = torch.autograd.grad(weighted, list(scores.values()))
    expected = case.as_given(case.hvp, lambda rows: rows.sum(0))
    assert_agree(dict(zip(scores, gradients, strict=True)), expected)


def test_a_semiring_that_is_traced(case, backend):
    dist = case.parse(backend)
    assert_agree(dist.evaluate(TwiceTheLog()) / 2, case.log_partition)
    halved = {name: part / 2 for name, part in dist.gradient(TwiceTheLog()).items()}
    assert_agree(case.as_given(halved), case.as_given(case.marginals, lambda rows: rows.sum(0)))


def test_the_chart(case, backend):
    chart = {name: table.numpy() for name, table in case.parse(backend).chart(TwiceTheLog()).items()}
    for sentence, inside in enumerate(case.inside):
        expected = {entry: value for entry, value in inside.items() if entry != interpreter.GOAL_ENTRY}
        actual = {(name, at): chart[name][sentence, *at] / 2 for name, at in expected}
        assert actual == pytest.approx(expected, rel=1e-8, abs=1e-8)


@pytest.mark.parametrize(("seed", "backend"), [(21, "compiled"), (22, "checkpoints")], indirect=["backend"])
def test_vectors_of_eight_lanes(seed, backend):
    case = case_of(seed, "grid")
    marginals = case.parse(backend, {name: part.float() for name, part in case.given().items()}).marginals
    torch.testing.assert_close(dict(marginals), case.marginals, rtol=1e-4, atol=1e-4, check_dtype=False)


@pytest.mark.parametrize("batch", [batch for batch in BATCHES if batch != "repeated"])
def test_most_sentences_have_many_derivations(batch):
    counts = torch.cat([case_of(seed, own).count for seed, own in SYSTEMS + LATTICES if own == batch])
    assert (counts > K).double().mean() > 0.6


def test_some_sentences_have_no_derivation_or_fewer_than_k():
    counts = torch.cat([case_of(seed, "mixed").count for seed in PLAIN_SEEDS])
    assert (counts == 0).any()
    assert ((counts > 0) & (counts < K)).any()


def test_the_systems_cover_the_language():
    cases = [case_of(seed, batch) for seed, batch in SYSTEMS if batch != "one"]
    assert {feature for case in cases for feature in features_of(case.system, case.multiroot)} == {
        *(f"{table} with {count} positions" for table in ("item", "part") for count in range(4)),
        *("named span", "named end", "label before a position"),
        *(
            f"{axis} of {table}"
            for axis in ("word", "fixed kind", "joined kinds")
            for table in ("an item", "a part")
        ),
        *(
            "optional part by sentence",
            "optional part left out",
            "optional part shared",
            "part by sentence",
            "part shared",
        ),
        *("0 summed", "1 summed", "2 summed", "offset", "constant", "length"),
        *("integer label", "label on its share of an axis", "label across kinds", "repeated label"),
        *(f"distance in {place}" for place in ("a conclusion", "an item", "a part")),
        *("distance from 0", "distance to 0", "distance from n", "distance to n", "distance backwards"),
        *("distance plus an offset", "distance less an offset", "distance whose end is past n"),
        *("<", "<=", "==", ">=", ">", "chained condition", "several conditions", "bounded distance"),
        *("axiom", "copy", "overlapping rules", "shared product", "several goals"),
        *("repeated premise", "repeated part", "premise outside the conclusion"),
        *("rule of this root mode", "rule of the other root mode", "overridden", "dropped", "extended"),
    }


def test_the_lattices_cover_the_rest_of_the_language():
    cases = [case_of(*system) for system in LATTICES]
    assert {feature for case in cases for feature in lattice_features_of(case.system, case.multiroot)} == {
        *(f"{count} positions in sequence {sequence}" for count in range(4) for sequence in (1, 2)),
        *("span in each sequence", "labels over two sequences", "sum over sequence 1", "sum over sequence 2"),
        *("condition across", "distance across", "scalar part", "+"),
        *(f"{use} in {count}" for use in ("input", "guard") for count in ("one sequence", "two sequences")),
        *(f"{index} in {table}" for index in ("an input", "a scalar") for table in ("an item", "a part")),
        *(f"guard with {term}" for term in ("an input", "a scalar", "an integer")),
        *("guard ==", "guard !=", "input on its share of an axis"),
    }


def test_the_lattices_run_in_every_order():
    cases = [case_of(*system) for system in LATTICES]
    orders = {program_of(structure_of(case.system), case.multiroot).order for case in cases}
    assert orders == {*ORDERS[1], *ORDERS[2]}


def test_some_lattices_derive_an_empty_second_sequence():
    cases = [case_of(seed, batch) for seed, batch in LATTICES if len(BATCHES[batch][0]) == 2]
    assert any(case.count[torch.tensor(case.lengths[1]) == 0].any() for case in cases)


@pytest.mark.parametrize(("seed", "batch", "choice"), [(22, "grid", "fused"), (8, "chain", "matmul")])
def test_the_outside_pass_meets_fused_steps_and_matrix_products(seed, batch, choice):
    assert (seed, batch) in LATTICE_TURNS[2]
    schedule = case_of(seed, batch).parse("compiled").compiled("marginals").schedule
    assert any(getattr(nest, choice) for nest in schedule.nests)
