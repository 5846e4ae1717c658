"""Every layer under autocast, PyTorch's transforms and `DistributedDataParallel`, and on another device."""

import os
import socket

import pytest
import torch
from torch import distributed, func, nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from semiparse.nn import CRF
from semiparse.nn.functional import ctc_loss, forced_align, rnnt_loss
from tests.support.parameters import ON_A_GPU, on_both_backends
from tests.support.processes import run_in_new_processes
from tests.support.stand_in_device import DEVICE
from tests.support.tensors import to_scalar

FEATURES = 4


class Tagger(nn.Module):
    def __init__(self, backend="auto"):
        super().__init__()
        self.linear = nn.Linear(FEATURES, 5)
        self.crf = CRF.from_labels(["O", "B-X", "I-X", "B-Y", "I-Y"], batch_first=True, backend=backend)

    def forward(self, words, tags):
        emissions = self.linear(words)
        every = self.crf(emissions, tags, reduction="token_mean"), self.crf.marginals(emissions, tags >= 0)
        return *every, self.crf.distribution(emissions).argmax

    @staticmethod
    def batch(rows, n):
        tags = torch.tensor([0, 1, 3, -100])[torch.randint(4, (rows, n))]
        return torch.randn(rows, n, FEATURES), tags.index_fill(0, torch.tensor(0), -100)


class Recogniser(nn.Module):
    def __init__(self, backend="auto"):
        super().__init__()
        self.linear, self.backend = nn.Linear(FEATURES, 3), backend

    def forward(self, frames, targets, lengths, counts):
        logits, options = self.linear(frames), {"blank": 0, "backend": self.backend}
        joint = logits[:, :, None] * (1 + targets.cumsum(1)[:, None, :, None].clamp(max=3))
        return (
            ctc_loss(logits.transpose(0, 1), targets, lengths, counts, **options),
            rnnt_loss(joint, targets[:, :-1], lengths, counts, clamp=0.3, **options),
            *forced_align(logits, targets, lengths, counts, **options),
        )

    @staticmethod
    def batch(rows, n):
        lengths, counts = n - torch.randint(3, (rows,)), torch.randint(3, (rows,))
        return torch.randn(rows, n, FEATURES), torch.randint(1, 3, (rows, 3)), lengths, counts


in_each_model = pytest.mark.parametrize("model_type", [Tagger, Recogniser])


@pytest.fixture(autouse=True)
def _reset_the_compiler():
    torch.compiler.reset()


def with_gradients(model, *inputs):
    found = model(*inputs)
    return found, torch.autograd.grad(to_scalar(found), list(model.parameters()))


@in_each_model
@on_both_backends
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_under_autocast_narrow_scores_are_summed_in_float32(model_type, backend, dtype):
    model, inputs = model_type(backend), model_type.batch(6, 8)
    with torch.autocast("cpu", dtype):
        (found, gradients), narrow = with_gradients(model, *inputs), model.linear(inputs[0])
    model.linear.register_forward_hook(lambda _, __, wide: wide + (narrow - wide).detach())
    expected = with_gradients(model, *inputs)
    assert found[0].dtype == found[1].dtype == torch.float32
    assert_close(found[0], expected[0][0], rtol=1e-5, atol=0)
    assert_close((found, gradients), expected, check_dtype=False, rtol=0.05, atol=0.05)


@in_each_model
def test_one_whole_graph_serves_all_sizes(model_type):
    model, counter = model_type(), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=counter)
    for rows, n in [(6, 9), (7, 12), (2, 8)]:
        inputs = model_type.batch(rows, n)
        assert_close(with_gradients(compiled, *inputs), with_gradients(model, *inputs))
    assert counter.frame_count == 1


def test_lengths_in_lists_need_no_new_graph():
    counter, log_probs, targets = (
        CompileCounterWithBackend("aot_eager"),
        torch.randn(9, 2, 3),
        torch.ones(2, 4).long(),
    )
    compiled = torch.compile(ctc_loss, fullgraph=True, dynamic=True, backend=counter)
    for lengths in [([9, 7], (2, 3)), ([8, 5], (4, 2))]:
        assert_close(compiled(log_probs, targets, *lengths), ctc_loss(log_probs, targets, *lengths))
    assert counter.frame_count == 1


@pytest.mark.parametrize(("tag", "message"), [(2, "break the BIO scheme"), (7, "has 7")])
def test_compiled_code_still_refuses_bad_tags(tag, message):
    compiled = torch.compile(Tagger(), fullgraph=True, backend="aot_eager")
    with pytest.raises(ValueError, match=f"tags {message} in row 1 at position 2"):
        compiled(torch.randn(2, 3, FEATURES), torch.tensor([[0, 0, 0], [0, -100, tag]]))


def test_decoding_in_compiled_code_needs_no_graph_for_each_batch():
    model, counter = Tagger(), CompileCounterWithBackend("aot_eager")

    def decode(words, tags):
        return model.crf.decode(model.linear(words), tags >= 0)

    compiled, graphs = torch.compile(decode, dynamic=True, backend=counter), []
    for rows, n in [(6, 9), (7, 12), (2, 8)]:
        inputs = Tagger.batch(rows, n)
        assert compiled(*inputs) == decode(*inputs)
        graphs.append(counter.frame_count)
    assert graphs == graphs[:1] * 3


def test_a_function_that_is_differentiated_may_decode():
    crf, emissions, found = Tagger().crf, torch.randn(2, 6, 5), []
    func.grad(lambda x: found.append(crf.decode(x)) or x.sum())(emissions)
    assert found == [crf.decode(emissions)]


@in_each_model
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_jit_trace_is_refused(model_type):
    with pytest.raises(RuntimeError, match=r"does not work under torch\.jit\.trace"):
        torch.jit.trace(model_type(), model_type.batch(3, 6))


@in_each_model
def test_per_sample_gradients_agree_with_a_loop(model_type):
    model, inputs = model_type(), model_type.batch(3, 8)

    def loss(parameters, *row):
        return to_scalar(func.functional_call(model, parameters, tuple(x[None] for x in row)))

    in_dims = None, *[0] * len(inputs)
    found = func.vmap(func.grad(loss), in_dims)(dict(model.named_parameters()), *inputs)
    for b in range(3):
        assert_close([x[b] for x in found.values()], with_gradients(model, *(x[b, None] for x in inputs))[1])


@in_each_model
@on_both_backends
@pytest.mark.parametrize("device", [DEVICE, pytest.param(torch.device("cuda", 0), marks=ON_A_GPU)], ids=str)
def test_on_another_device(model_type, backend, device):
    model, inputs = model_type(backend), model_type.batch(3, 6)
    expected = with_gradients(model, *inputs)
    parameters = {name: x.detach().to(device).requires_grad_() for name, x in model.named_parameters()}
    found = func.functional_call(model, parameters, tuple(each.to(device) for each in inputs))
    found = found, torch.autograd.grad(to_scalar(found), list(parameters.values()))
    assert {each.device for each in tree_leaves(found)} == {device}
    assert_close(found, expected, check_device=False, rtol=1e-4, atol=1e-4)


def train_as_one_of_two(rank, store):
    """Each step has two forward passes, and the first process has nothing to tag."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)  # The loopback.
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    model, (words, tags) = Tagger(), Tagger.batch(2, 6)
    shared, optimizer = nn.parallel.DistributedDataParallel(model), torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):
        expected = torch.autograd.grad(model(words, tags)[0], list(model.parameters()))
        sum(shared(words[rank, None], tags[rank, None])[0] for _ in "ab").backward()
        assert_close([each.grad for each in model.parameters()], expected)
        optimizer.step()
        optimizer.zero_grad()


def test_distributed_data_parallel_averages_the_gradients(tmp_path):
    run_in_new_processes(train_as_one_of_two, [(rank, tmp_path / "store") for rank in range(2)])
