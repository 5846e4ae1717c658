"""A training step only queues work. What the host would refuse then makes one sentence's result NaN."""

import math

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map

from semiparse import CKY, CTC, UNKNOWN, Eisner, LinearChain, PrecisionError
from semiparse.nn import CRF
from semiparse.nn.functional import ctc_loss, rnnt_loss
from tests.support.gpu.card import WITH_RULES, force_stages
from tests.support.stand_in_device import log
from tests.support.tensors import on_device, to_scalar

LOWEST = torch.finfo(torch.float32).min
CLOSE = {"check_device": False, "rtol": 2e-4, "atol": 2e-4, "equal_nan": True}


def assert_replays(gpu, step, first, second):
    """A graph that was captured on one batch gives, for another, what the CPU does."""
    inputs = on_device(gpu.device, first)
    results, replay = gpu.captured(lambda: step(*inputs))
    with torch.no_grad():
        for old, new in zip(tree_leaves(inputs), tree_leaves(second), strict=True):
            old.copy_(new)
    replay()
    assert_close(results, step(*second), **CLOSE)


def with_gradients(answers, scores):
    return answers, torch.autograd.grad(to_scalar(answers), tree_leaves(scores))


def batch_of(family, lengths):
    scores = {name: part.float() for name, part in family.random_scores(len(lengths), 6).items()}
    scores |= {name: scores[name][0] for name in family.shareable}
    gold = family.dist(scores, lengths, backend="torch").sample()
    return tree_map(torch.Tensor.requires_grad_, scores), torch.tensor(lengths), gold


@pytest.mark.parametrize(
    "name", ["Eisner2O", "HeadedSpan", "LabelledEisnerSatta", "LinearChain", "SemiMarkov", "PCFG"]
)
def test_a_graph_replays_the_queries_and_their_gradients(name, gpu):
    family = WITH_RULES[name]

    def step(scores, lengths, gold):
        dist = family.dist(scores, lengths, backend="compiled")
        losses = dist.log_prob(gold), dist.margin_loss(gold), dist.log_partition, dist.max
        with torch.no_grad():
            return dist.argmax, dist.marginals, torch.enable_grad()(with_gradients)(losses, scores)

    assert_replays(gpu, step, batch_of(family, [2, 4]), batch_of(family, [5, 3]))


def test_a_graph_replays_stages_second_derivatives_and_tensors_of_costs(gpu, monkeypatch):
    force_stages(monkeypatch)

    def step(scores, lengths, gold, cost):
        dist = LinearChain(scores, lengths, backend="compiled")
        margin = dist.margin_loss(gold, {"emission": cost, "transition": 0}, "both")
        return with_gradients((dist.marginals, margin), scores)

    batches = (batch_of(WITH_RULES["LinearChain"], lengths) for lengths in ([2, 4], [5, 3]))
    assert_replays(gpu, step, *((*batch, torch.rand_like(batch[0]["emission"])) for batch in batches))


def crf_step(emissions, tags, mask, parameters):
    crf = CRF.from_labels(["O", "B-X", "I-X"], batch_first=True, backend="compiled")
    loss = torch.func.functional_call(crf, parameters, (emissions, tags, mask, "none"))
    return with_gradients(loss, [emissions, parameters])


def crf_batch(tags, mask):
    shapes = {"start_transitions": (3,), "end_transitions": (3,), "transitions": (3, 3)}
    parameters = {name: torch.randn(shape, requires_grad=True) for name, shape in shapes.items()}
    return (
        torch.randn(len(tags), 4, 3, requires_grad=True),
        torch.tensor(tags),
        torch.tensor(mask),
        parameters,
    )


def test_a_graph_replays_the_crf(gpu):
    first = crf_batch([[0] * 4] * 3, [[1] * 4] * 3)
    second = crf_batch([[1, -100, 2, 0], [0, 9, UNKNOWN, 2], [0] * 4], [[1] * 4, [1, 0, 1, 1], [0] * 4])
    assert_replays(gpu, crf_step, first, second)


@pytest.mark.parametrize("is_concatenated", [False, True])
def test_a_graph_replays_ctc_loss(is_concatenated, gpu):
    def step(logits, targets, frames, labels):
        losses = ctc_loss(
            logits.log_softmax(2), targets, frames, labels, reduction="none", backend="compiled"
        )
        return with_gradients(losses, logits)

    def batch(frames, labels):
        targets = torch.randint(1, 3, (sum(labels),) if is_concatenated else (4, 7))
        return torch.randn(5, 4, 3, requires_grad=True), targets, torch.tensor(frames), torch.tensor(labels)

    assert_replays(gpu, step, batch([5] * 4, [2, 3, 2, 3]), batch([5, 0, 0, 4], [2, 0, 1, 7]))


def test_a_graph_replays_rnnt_loss(gpu):
    def step(logits, *others):
        return with_gradients(
            rnnt_loss(logits, *others, clamp=0.3, reduction="none", backend="compiled"), logits
        )

    def batch(frames, labels):
        logits = torch.randn(2, 4, 3, 3).index_fill(1, torch.tensor(3), math.nan).requires_grad_()
        return logits, torch.randint(2, (2, 2)), torch.tensor(frames), torch.tensor(labels)

    assert_replays(gpu, step, batch([3, 3], [2, 2]), batch([2, 3], [0, 1]))


def test_lengths_on_the_host_are_checked_there_and_sent_without_a_wait(gpu):
    logits, targets = on_device(gpu.device, (torch.randn(5, 2, 3), torch.tensor([1, 2, 2])))
    ctc_loss(logits, targets, [5, 4], [2, 1], backend="compiled")
    with gpu.without_waiting():
        found = ctc_loss(logits, targets, [5, 4], [2, 1], backend="compiled")
    assert_close(found.cpu(), torch.nn.functional.ctc_loss(logits.cpu(), targets.cpu(), [5, 4], [2, 1]))
    with pytest.raises(ValueError, match=r"input_lengths\[1\] is 6"):
        ctc_loss(logits, targets, [5, 6], [2, 1], backend="compiled")


# Bad input


def assert_only_the_first_is_nan(results, expected):
    assert results[0].isnan().any()
    assert not results[0].nan_to_num(0).any()  # An entry that no tree can use may still have the marginal 0.
    assert_close(results[1:], expected, **CLOSE)


@pytest.mark.parametrize("length", [0, -1, 5, 2**32 + 2])
def test_a_bad_length(length, gpu):
    arc, lengths = torch.randn(2, 5, 5), torch.tensor([length, 3])
    dist = Eisner(*on_device(gpu.device, (arc, lengths)), backend="compiled")
    good = Eisner(arc[1:], [3])
    for query in (lambda x: x.log_partition, lambda x: x.max, lambda x: x.marginals.arc):
        assert_only_the_first_is_nan(query(dist), query(good))
    assert dist.argmax.tolist() == [[-1] * 5, *good.argmax.tolist()]
    with pytest.raises(ValueError, match=f"sentence 0 has length {length}"):
        _ = dist.entropy


@pytest.mark.parametrize("label", [0, -1, 3, 2**32 + 1])
def test_a_bad_target(label, gpu):
    emission, targets = torch.randn(2, 4, 3), torch.tensor([[1, label], [2, label]])
    dist = CTC(*on_device(gpu.device, (emission, targets)), ([4, 4], [2, 1]), backend="compiled")
    assert_only_the_first_is_nan(dist.log_partition, CTC(emission[1:], [[2]]).log_partition)
    with pytest.raises(ValueError, match=rf"targets\[0, 1\] is {label}"):
        dist.topk(2)


@pytest.mark.parametrize(
    ("heads", "log_prob"),
    [
        ([-1, 0, 1, 4, -1], math.nan),  # In the padding.
        ([-1, 0, -1, 1, -1], math.nan),
        ([-1, 0, -7, 1, -1], math.nan),
        ([-1, 2, 1, 0, -1], -math.inf),  # A cycle.
        ([-1, 3, 0, 2, -1], -math.inf),  # Not projective.
        ([-1] * 5, -math.inf),
        ([-1, *[UNKNOWN] * 4], 0.0),
    ],
)
def test_a_gold_tree_that_is_not_one(heads, log_prob, gpu):
    arc, gold = torch.randn(2, 5, 5), torch.tensor([heads, [9, 0, 1, 2, 9]])
    dist, good = Eisner(arc.to(gpu.device), [3, 3], backend="compiled"), Eisner(arc[1:], [3])
    expected = torch.cat([torch.tensor([log_prob]), good.log_prob(gold[1:])])
    assert_close(dist.log_prob(gold.to(gpu.device)), expected, **CLOSE)
    assert_only_the_first_is_nan(dist.margin_loss(gold.to(gpu.device)), good.margin_loss(gold[1:]))


@pytest.mark.parametrize(
    ("count", "log_prob"), [(0, -math.inf), (2, -math.inf), (0.5, math.nan), (-1, math.nan)]
)
def test_counts_that_are_no_tree(count, log_prob, gpu):
    bracket = torch.randn(2, 3, 3, 2)
    gold = CKY(bracket).argmax.bracket
    expected = CKY(bracket).log_prob(gold).index_fill(0, torch.tensor(0), log_prob)
    gold[0, 0, 0] *= count
    dist = CKY(bracket.to(gpu.device), backend="compiled")
    assert_close(dist.log_prob(gold.to(gpu.device)), expected, **CLOSE)


@pytest.mark.parametrize(
    ("tags", "mask"), [([0, 3, 0, 0], 1), ([-1] * 4, 1), ([0, 2, 0, 0], 1), ([0] * 4, 2)]
)
def test_a_bad_row_of_the_crf(tags, mask, gpu):
    batch = crf_batch([tags, [1, 2, 0, 0]], [[mask] * 4, [1] * 4])
    (found, gradients), (emissions, *rows, parameters) = crf_step(*on_device(gpu.device, batch)), batch
    expected, by_the_good_row = crf_step(emissions[1:], *(each[1:] for each in rows), parameters)
    assert_only_the_first_is_nan(found, expected)
    assert_close(gradients[1:], by_the_good_row[1:], **CLOSE)


@pytest.mark.parametrize("query", ["log_partition", "marginals"])
def test_a_nan_spoils_a_gradient_only_if_the_loss_involves_its_sentence(query, gpu):
    def gradient(scores, rows):
        result = getattr(LinearChain(scores, backend="compiled"), query)
        return torch.autograd.grad(tree_leaves(result)[0][rows].square().sum(), scores["transition"])[0]

    scores = {"emission": torch.randn(2, 3, 2), "transition": torch.randn(2, 2, requires_grad=True)}
    scores["emission"][0, 1] = math.nan
    assert_close(gradient(on_device(gpu.device, scores), 1), gradient(scores, 1), **CLOSE)
    assert gradient(on_device(gpu.device, scores), 0).isnan().all()


@pytest.mark.parametrize("fault", ["score", "length"])
@pytest.mark.parametrize("query", ["max", "margin_loss", "log_prob"])
def test_a_nan_loss_has_a_nan_gradient_in_its_sentence_alone(query, fault, gpu):
    arc, gold = torch.randn(2, 3, 3), torch.tensor([[-1, 0, 1]] * 2).to(gpu.device)
    arc[0, 0, 1] = math.nan if fault == "score" else 0
    arc, lengths = on_device(gpu.device, (arc.requires_grad_(), torch.tensor([2 + (fault == "length"), 2])))
    dist = Eisner(arc, lengths, backend="compiled")
    loss = dist.max if query == "max" else getattr(dist, query)(gold)
    of_both, of_the_second = (
        torch.autograd.grad(x, arc, retain_graph=True)[0] for x in (loss.sum(), loss[1])
    )
    assert of_both.isnan().flatten(1).any(dim=1).tolist() == [True, False]
    assert not of_the_second.isnan().any()


def test_a_third_derivative_reads_the_lengths_back(gpu):
    def third(arc, lengths):
        result = Eisner(arc, lengths, backend="compiled").log_partition
        for _ in range(3):
            (result,) = torch.autograd.grad(result.square().sum(), arc, create_graph=True)
        return result

    arc, lengths = torch.randn(2, 5, 5, dtype=torch.float64, requires_grad=True), torch.tensor([3, 2])
    assert_close(third(*on_device(gpu.device, (arc, lengths))), third(arc, lengths), **CLOSE)
    with pytest.raises(ValueError, match="sentence 1 has a length"):
        third(*on_device(gpu.device, (arc, torch.tensor([3, 5]))))


def test_autocast_does_not_narrow_the_gradient_of_a_shared_part(gpu):
    batch = crf_batch([[0, 1, 2, 0]] * 3, [[1] * 4] * 3)
    with torch.autocast("cuda", enabled=gpu.device.type == "cuda"):
        found = crf_step(*on_device(gpu.device, batch))
    assert_close(found, crf_step(*batch), check_device=False)
    assert not {torch.ops.aten.mv, torch.ops.aten.mm} & set(log.launches)


def test_later_changes_to_the_lengths_do_not_matter(gpu):
    arc, lengths = torch.randn(2, 5, 5), torch.tensor([4, 2]).to(gpu.device)
    dist, expected = Eisner(arc.to(gpu.device), lengths, backend="compiled"), Eisner(arc, [4, 2])
    lengths.fill_(1)
    assert_close((dist.max, dist.lengths), (expected.max, expected.lengths), **CLOSE)


def test_a_structure_with_unread_lengths_can_change_its_backend(gpu):
    arc = torch.randn(2, 5, 5)
    dist = Eisner(*on_device(gpu.device, (arc, torch.tensor([4, 2]))), backend="compiled")
    dist.backend = "torch"
    assert_close(dist.log_partition, Eisner(arc, [4, 2]).log_partition, **CLOSE)


# The precision policy


@pytest.mark.parametrize(
    ("name", "mask"),
    [("Eisner2O", -1e4), ("Eisner2O", LOWEST), ("LinearChain", -1e9), ("CTC", -1e9), ("HeadedSpan", LOWEST)],
)
def test_a_mask_on_a_whole_word_changes_no_probability(name, mask, gpu):
    family = WITH_RULES[name]
    (scores, _, gold), (part, word_axis) = (
        batch_of(family, [4, 3]),
        family.structure._word_parts[name == "HeadedSpan"],
    )

    def answers(mask, device):
        masked = tree_map(torch.Tensor.detach, scores) | {part: scores[part].detach().clone()}
        masked[part][1].select(word_axis, 2).fill_(mask)
        masked, trees = on_device(device, (tree_map(torch.Tensor.requires_grad_, masked), gold))
        dist = family.dist(masked, [4, 3], backend="compiled")
        return with_gradients((dist.log_prob(trees), dist.margin_loss(trees)), masked), dist.marginals

    assert_close(answers(mask, gpu.device), answers(0, "cpu"), **CLOSE)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_totals_that_the_host_would_refuse_are_nan(dtype, gpu):
    bracket = torch.randn(3, 3, 3, 2, dtype=dtype)
    bracket[0, 0, 0], bracket[0, 1, 1], bracket[1, 0, 0] = (
        torch.finfo(dtype).min,
        torch.finfo(dtype).min,
        -1e9,
    )
    bracket[2, 0, 0] = -math.inf
    with pytest.raises(PrecisionError):
        _ = CKY(bracket).log_partition
    dist, good = CKY(bracket.to(gpu.device), backend="compiled"), CKY(bracket[1:])
    for query in (lambda x: x.log_partition, lambda x: x.max, lambda x: x.marginals.bracket):
        assert_only_the_first_is_nan(query(dist), query(good))


def test_a_total_that_overflows_its_dtype_is_nan(gpu):
    emission = torch.tensor([LOWEST, 1.0]).view(2, 1, 1).expand(2, 3, 2).to(gpu.device)
    dist = LinearChain({"emission": emission, "transition": emission.new_zeros(2, 2)}, backend="compiled")
    assert_only_the_first_is_nan(dist.log_partition, torch.tensor([3 + 3 * math.log(2)]))
