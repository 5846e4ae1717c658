"""Lists of spans: their formats, their errors, subclasses and tracing. `SpanSuite` checks the numbers."""

import math

import numpy as np
import pytest
import torch
from torch import func
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

from semiparse import CKY, PCFG, UNKNOWN, SemiMarkov
from semiparse.deduction import Part, Rule, rule
from semiparse.structures.chains import prefix
from semiparse.structures.cky import bracket, phrase
from tests.support.tensors import with_gradient

SPANS = [[(0, 2, 1), (3, 3, UNKNOWN)], [], [(1, 2, 0)]]
PADDED = torch.tensor([[*each, *[(-1, -1, -1)] * (2 - len(each))] for each in SPANS])


def segments(*lengths):
    scores = {"segment": torch.randn(len(lengths), max(lengths), 3, 3), "transition": torch.randn(3, 3)}
    return SemiMarkov({name: part.double().requires_grad_() for name, part in scores.items()}, lengths)


def brackets(*lengths):
    return CKY(torch.randn(len(lengths), max(lengths), max(lengths), 2).double().requires_grad_(), lengths)


def grammar(*lengths):
    shapes = {"terminal": (len(lengths), max(lengths), 3), "binary": (2, 5, 5), "root": (2,)}
    return PCFG(
        {name: torch.randn(shape).double().requires_grad_() for name, shape in shapes.items()}, lengths
    )


in_each_structure = pytest.mark.parametrize("make", [segments, brackets, grammar])


def test_a_tree_that_is_not_binary_has_the_probability_of_its_binarisations():
    dist = CKY(torch.zeros(1, 6, 6, 2).double())
    flat = [(0, 5, 1), (0, 3, 0), *((i, i, 0) for i in range(6))]  # Its nodes have three and four children.
    assert dist.condition([flat]).count == 2 * 5 * 2**3  # Three more nodes, each with any label.
    assert_close(dist.log_prob([flat]).exp(), 80 / dist.count)


@in_each_structure
def test_the_gradient_is_the_difference_of_two_marginals(make):
    dist = make(5, 3, 4)
    leaves = dist._state.scores
    gradients = torch.autograd.grad(dist.log_prob(SPANS).sum(), list(leaves.values()))
    for (name, leaf), gradient in zip(leaves.items(), gradients, strict=True):
        difference = dist.condition(SPANS).marginals[name] - dist.marginals[name]
        assert_close(gradient, difference.sum_to_size(leaf.shape))


@in_each_structure
def test_the_margin_loss_takes_complete_spans_even_after_a_condition(make):
    dist = make(5, 3, 4).condition(SPANS)
    gold = dist.sample()
    assert_close(dist.margin_loss(dist.spans(gold)), dist.margin_loss(gold))
    with pytest.raises(ValueError, match=r"sentence 0 is partial.*condition\(spans\).argmax"):
        dist.margin_loss(SPANS)


@in_each_structure
@pytest.mark.parametrize(
    "spans",
    [
        PADDED,
        PADDED.int().numpy(),
        PADDED.tolist(),
        tuple(map(set, SPANS)),
        [torch.tensor(each) for each in SPANS],
        [np.array(each) for each in SPANS],
        [[*each[::-1], *each, *((i, j, UNKNOWN) for i, j, _ in each)] for each in SPANS],
    ],
)
def test_spans_may_come_in_any_container_and_order(make, spans):
    dist = make(5, 3, 4)
    assert_close(dist.log_prob(spans), dist.log_prob(SPANS), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("make", "spans"),
    [
        (segments, [(0, 3, 0)]),  # It is too long.
        (segments, [(0, 2, 0), (1, 1, 0), (3, 3, 0)]),
        (brackets, [(0, 2, 0), (1, 3, 0)]),
        (brackets, [(0, 2, 0), (0, 2, 1)]),
        (grammar, [(1, 1, 0), (1, 1, 2)]),
    ],
)
def test_spans_that_no_tree_contains(make, spans):
    dist = make(4)
    assert dist.log_prob([spans]) == dist.score([spans]) == dist.condition([spans]).max == -math.inf
    with pytest.raises(ValueError, match="the tree of sentence 0 is not one that"):
        dist.margin_loss([spans])


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([[]], "spans must have a list for each of the 2 sentences, not 1"),
        (
            [(0, 1, 0), (2, 2, 0)],
            r"the spans of sentence 0 must be a list of \(first word, last word, label\)",
        ),
        ([[], [(0, 1)]], "the spans of sentence 1 must be a list of"),
        ([[], None], "the spans of sentence 1 must be a list of"),
        ([[], [(0, 1, "NP")]], "the spans of sentence 1 must hold integers"),
        ([[], [(0, 1.5, 0)]], "the spans of sentence 1 must hold integers"),
        (
            [[], [(0, 3, 0)]],
            r"sentence 1 include \(0, 3, 0\), but each needs .* ≤ 2, as both ends are included",
        ),
        ([[(2, 1, 0)], []], r"sentence 0 include \(2, 1, 0\)"),
        ([[(-1, 1, 0)], []], r"sentence 0 include \(-1, 1, 0\)"),
        ([[(0, 1, 2)], []], "a label in 0..1, or UNKNOWN"),
        ([[(0, 0, 3)], []], "a label in 0..2, or UNKNOWN"),
        ([[(0, 1, -100)], []], "a label in 0..1, or UNKNOWN"),
        ([[[], []], [[]]], "a list for each sentence in each of its samples"),
        ([[[], []]], "with no sample axes"),
        ({"bracket": torch.zeros(2, 4, 4, 2)}, "as `spans` returns, not a dict"),
    ],
)
def test_bad_spans_are_refused(spans, message):
    with pytest.raises(ValueError, match=message):
        grammar(4, 3).condition(spans)


def test_spans_of_a_vast_sentence_are_refused_at_once():
    with pytest.raises(MemoryError, match="100000 words would need"):
        CKY(torch.zeros(()).expand(1, 100_000, 100_000, 2)).condition([[(0, 1, 0)]])


def test_marginals_are_not_a_tree():
    dist = brackets(4)
    with pytest.raises(ValueError, match="must hold indicators"):
        dist.spans(dist.marginals)


boundary = Part("boundary", "k")


class WithBoundaries(CKY):
    @rule
    def combine(self, i, k, j, y):
        return Rule(phrase[i, j], phrase[i, k] * phrase[k, j] * bracket[i, j - 1, y] * boundary[k], i < k < j)


class Ternary(CKY):
    @rule
    def three(self, i, k, l, j, y):
        return Rule(phrase[i, j], phrase[i, k] * phrase[k, l] * phrase[l, j] * bracket[i, j - 1, y])


class WithUnaryChains(CKY):
    @rule
    def word(self, i, x, y):
        return Rule(phrase[i, i + 1], bracket[i, i, x] * bracket[i, i, y])


class WithGaps(SemiMarkov):
    @rule
    def gap(self, j, y):
        return Rule(prefix[j + 1, y], prefix[j, y])


def test_a_subclass_with_another_part_takes_spans():
    dist = WithBoundaries(
        {"bracket": torch.randn(1, 4, 4, 2), "boundary": torch.randn(1, 5)}, backend="torch"
    )
    assert_close(dist.parts(dist.spans(dist.argmax)), dist.argmax)
    assert_close(dist.log_prob([[(1, 2, 0)]]).exp(), dist.marginals.bracket[:, 1, 2, 0])


@pytest.mark.parametrize(
    ("subclass", "make"), [(Ternary, brackets), (WithUnaryChains, brackets), (WithGaps, segments)]
)
def test_a_subclass_whose_trees_could_leave_out_or_repeat_a_span_refuses_them(subclass, make):
    with pytest.raises(ValueError, match=f"{subclass.__name__} cannot use spans"):
        subclass(make(4).scores).log_prob([[(0, 1, 0)]])


def test_padded_spans_need_one_graph_and_can_be_mapped_over():
    def answers(scores, spans):
        return CKY(scores).log_prob(spans), CKY(scores).condition(spans).marginals

    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(answers, fullgraph=True, dynamic=True, backend=counter)
    for words, copies in [(6, 2), (7, 4)]:
        inputs = brackets(*[words] * 9).scores.detach(), PADDED.repeat(3, copies, 1)
        assert_close(*(with_gradient(each, *inputs) for each in (compiled, answers)))
    assert counter.frame_count == 1
    scores = torch.randn(3, 1, 5, 5, 2).double()
    assert_close(func.vmap(answers)(scores, PADDED[:, None])[0][:, 0], answers(scores[:, 0], SPANS)[0])


def test_lists_of_spans_work_in_compiled_code():
    def answers(scores):
        dist = SemiMarkov(scores, [5, 3, 4])
        best = dist.spans(dist.topk(2))
        return dist.log_prob(best), dist.margin_loss(best[1]), dist.condition(SPANS).max

    torch.compiler.reset()
    scores = segments(5, 3, 4).scores.detach()
    assert_close(
        *(with_gradient(each, scores) for each in (torch.compile(answers, backend="aot_eager"), answers))
    )
