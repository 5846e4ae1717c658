"""semiparse and its peers, side by side. Prints Markdown tables."""

from __future__ import annotations

import argparse
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import drop_in
import many_labels
import torch
import two_sequences
from contenders import (
    LTP,
    STRUCTURES,
    SUPAR,
    SUPAR_2O,
    SUPAR_SIBLINGS,
    TORCH_STRUCT,
    TRACED,
    Batch,
    Log,
    LogByHand,
    peer_of,
)
from gpu_resources import gpu_resources
from measure import interleaved, peak_megabytes, print_table, ratio, rounded
from on_a_device import compare_on
from spanning import PEER, spanning_calls
from with_labels import OURS, PLAIN_LOOP, contests, pcfg

import semiparse
from semiparse_models import InputError
from semiparse_models.network.devices import usable_device

QUERIES = ("argmax", "marginals")
# The middles of 32 equal shares of the sentence lengths in UD English-EWT 2.2, training set.
EWT_LENGTHS = [1, 2, 2, 3, 4, 5, 6, 7, 8, 8, 9, 10, 11, 12, 13, 14]
EWT_LENGTHS += [14, 15, 16, 17, 18, 19, 21, 22, 23, 25, 26, 29, 31, 35, 40, 52]
PLOT = Path(__file__).parents[1] / "docs" / "images" / "scaling.svg"
FIRST_CALLS = """
import time
start = time.perf_counter()
import torch
print(time.perf_counter() - start)
import semiparse
names = semiparse.HeadSplitEisner2O.part_names
scores = {name: torch.zeros(1, 9, 9, 9) if name == "sib" else torch.zeros(1, 9, 9) for name in names}
for query in ("argmax", "marginals"):
    start = time.perf_counter()
    getattr(semiparse.HeadSplitEisner2O(scores), query)
    print(time.perf_counter() - start)
"""


def against_peers(batch: Batch, threads: int, rounds: int) -> None:
    torch.set_num_threads(threads)
    columns = [(query, backend) for backend in ("compiled", "torch") for query in QUERIES]
    seconds = {}
    for query in QUERIES:
        calls = {
            (structure, backend): batch.ours(structure, query, backend)
            for structure in STRUCTURES
            for backend in ("compiled", "torch")
            if (structure, backend) != (semiparse.EisnerSatta, "torch") or max(batch.lengths) < 100
        }
        seconds[query] = interleaved(calls | batch.peers(query), rounds)

    def cell(structure: type, query: str, backend: str) -> str:
        own = seconds[query].get((structure, backend))
        return ratio(peer_of(structure, seconds[query]), own) if own else "not run"

    rows = [[f"`{each.__name__}`", *(cell(each, *column) for column in columns)] for each in STRUCTURES]
    rows += [
        [peer, *(f"({rounded(seconds[q][peer] * 1e3)})" if peer in seconds[q] else "" for q, _ in columns)]
        for peer in (SUPAR, TORCH_STRUCT, SUPAR_2O, SUPAR_SIBLINGS)
    ]
    header = ["speed-up (ms)", *(f"{backend} `{query}`" for query, backend in columns)]
    print_table(f"{batch.name}, {threads} thread{'s' * (threads > 1)}", header, rows)


def headline() -> None:
    batch = Batch.full(32, 40)
    batch.check_agreement()
    for threads in (1, 2):
        against_peers(batch, threads, rounds=11)


def other_batches() -> None:
    for batch, rounds in [
        (Batch.full(64, 20), 5),
        (Batch.full(1, 25), 5),
        (Batch("32 of EWT's lengths", EWT_LENGTHS), 3),
        (Batch.full(16, 100), 3),
    ]:
        batch.check_agreement()
        against_peers(batch, 1, rounds)


def labels() -> None:
    torch.set_num_threads(1)

    def against_the_fastest(calls: dict) -> str:
        if not calls:
            return ""
        seconds = interleaved(calls, rounds=9)
        own, peer = seconds.pop(OURS), min(seconds, key=seconds.get)
        return f"{ratio(seconds[peer], own)}, {peer}"

    rows = [[f"`{c.name}`", c.size, *map(against_the_fastest, (c.best, c.sums))] for c in contests()]
    header = ["speed-up (ms), and the peer", "size", "`argmax`", "log Z with backward, or `marginals`"]
    print_table("Structures with labels, 1 thread", header, rows)


def large_label_sets() -> None:
    torch.set_num_threads(1)
    rows = []
    for contest in many_labels.contests():
        seconds = interleaved(contest.sums, rounds=5)
        peaks = " / ".join(rounded(peak_megabytes(call)) for call in contest.sums.values())
        rows.append([f"`{contest.name}`", contest.size, ratio(seconds[PLAIN_LOOP], seconds[OURS]), peaks])
    header = ["log Z with backward", "size", "speed-up (ms)", "peak MiB, ours / the loop's"]
    print_table("Large label sets, against a PyTorch loop, 1 thread", header, rows)


def alignments() -> None:
    torch.set_num_threads(1)
    rows = []
    for contest in two_sequences.contests():
        calls = contest.sums or contest.best
        seconds = interleaved(calls, rounds=9)
        own, peer = seconds.pop(OURS), min(seconds, key=seconds.get)
        peaks = " / ".join(rounded(peak_megabytes(calls[each])) for each in (OURS, peer))
        query = "log Z with backward" if contest.sums else "`argmax`"
        rows.append([f"`{contest.name}`", query, contest.size, peer, ratio(seconds[peer], own), peaks])
    header = ["", "query", "size", "fastest peer", "speed-up (ms)", "peak MiB, ours / the peer's"]
    print_table("Two sequences, 1 thread", header, rows)


def layers() -> None:
    torch.set_num_threads(1)
    cases, rows = [], []
    for masked in (0.25, 0.5):
        (loss, decode), size = drop_in.crf(32, 128, 9, 1 - masked), f"32×128, 9 tags, {masked:.0%} masked"
        cases += [("`CRF`, loss with backward", size, loss), ("`CRF.decode`", size, decode)]
    for frames, labels, classes in [(400, 60, 32), (500, 100, 5000)]:
        size = f"32 × {frames} frames, {labels} labels, {classes:,} classes"
        cases.append(("`ctc_loss` with backward", size, drop_in.ctc(32, frames, labels, classes)))
    for name, size, calls in cases:
        seconds = interleaved(calls, rounds=11)
        own = seconds.pop(OURS)
        rows += [[name, size, peer, ratio(each, own)] for peer, each in seconds.items()]
    print_table("Layers, 1 thread", ["", "size", "against", "speed-up (ms)"], rows)


def non_projective() -> None:
    torch.set_num_threads(1)
    rows = []
    for batch in (Batch.full(32, 40), Batch.full(16, 100), Batch.full(1, 25)):
        for multiroot in (False, True):
            timings = [interleaved(calls, rounds=11) for calls in spanning_calls(batch, multiroot)]
            cells = (ratio(seconds[PEER], seconds[OURS]) for seconds in timings)
            rows.append([batch.name, "several" if multiroot else "one", *cells])
    header = ["speed-up (ms)", "roots", "`argmax`, against ufal", "`marginals`, against torch-struct"]
    print_table("`NonProjective`, 1 thread", header, rows)


def native_code() -> None:
    torch.set_num_threads(1)
    rows = []
    for batch in (Batch.full(32, 40), Batch.full(16, 100), Batch.full(1, 25)):
        if peers := batch.native_peers():
            seconds = interleaved(peers | {"ours": batch.ours(semiparse.Eisner, "argmax")}, rounds=11)
            rows.append(
                [batch.name, ratio(seconds[LTP], seconds["ours"]), f"({rounded(seconds[LTP] * 1e3)})"]
            )
    print_table("`Eisner.argmax` against native code, 1 thread", ["speed-up (ms)", "ours", LTP], rows)


def other_semirings() -> None:
    torch.set_num_threads(1)
    batch = Batch.full(32, 40)
    min_plus = {backend: batch.min_plus(backend) for backend in ("compiled", "torch")}
    torch.testing.assert_close(*(call() for call in min_plus.values()))
    marginals = batch.ours(semiparse.Eisner, "marginals")
    gradients = {each: batch.gradient_in(each) for each in (Log, LogByHand)}
    for call in gradients.values():
        torch.testing.assert_close(call(), marginals(), atol=1e-3, rtol=0)
    seconds = interleaved(batch.entropy_gradients() | min_plus | gradients | {OURS: marginals}, rounds=11)
    entropy = ratio(peer_of(semiparse.Eisner, seconds), seconds[semiparse.Eisner])
    rows = [
        ["`entropy` and its backward pass, against the faster peer", entropy],
        ["a user's min-plus, against the PyTorch backend", ratio(seconds["torch"], seconds["compiled"])],
        ["a user's log semiring with its gradient, against `marginals`", ratio(seconds[OURS], seconds[Log])],
        ["the same with logsumexp written out", ratio(seconds[OURS], seconds[LogByHand])],
    ]
    print_table("`Eisner` at 32×40, 1 thread", ["", "speed-up (ms)"], rows)


def attention() -> None:
    torch.set_num_threads(1)
    calls = Batch.full(32, 40).attention_gradients()
    for call in calls.values():
        torch.testing.assert_close(call(), calls[semiparse.Eisner](), atol=1e-3, rtol=0)
    seconds = interleaved(calls, rounds=11)
    rows = [
        [name, ratio(peer_of(semiparse.Eisner, seconds), seconds[key])]
        for name, key in [("eager", semiparse.Eisner), ("under `torch.compile`", TRACED)]
    ]
    title = "Structured attention: `Eisner`'s marginals, a loss and its backward pass, at 32×40, 1 thread"
    print_table(title, ["", "speed-up over the faster peer (ms)"], rows)


def margin_and_threads() -> None:
    def with_threads(threads: int, call):
        return lambda: (torch.set_num_threads(threads), call())

    short, long, rows = Batch.full(32, 40), Batch.full(16, 100), []
    for structure in STRUCTURES:
        pairs = [
            [with_threads(t, short.ours(structure, q)) for q in ("margin_loss", "argmax")] for t in (1, 2)
        ]
        pairs += [[with_threads(t, long.ours(structure, q)) for t in (1, 2)] for q in QUERIES]
        timings = [interleaved(dict(enumerate(pair)), rounds=15) for pair in pairs]
        rows.append([f"`{structure.__name__}`", *(f"{seconds[0] / seconds[1]:.2f}" for seconds in timings)])
    header = [
        "",
        "`margin_loss` / `argmax`, 1 thread",
        "2 threads",
        "2 threads' gain, `argmax`",
        "`marginals`",
    ]
    print_table("The margin loss at 32×40, and threads at 16×100", header, rows)

    one, rows = Batch.full(1, 300), []
    for structure in (semiparse.Eisner, semiparse.HeadSplitEisner2O):
        queries = ("argmax", "log_partition", "marginals")
        pairs = [{t: with_threads(t, one.ours(structure, query)) for t in (1, 2)} for query in queries]
        timings = [interleaved(pair, rounds=9) for pair in pairs]
        rows.append([f"`{structure.__name__}`", *(ratio(seconds[1], seconds[2]) for seconds in timings)])
    print_table("A second thread for one sentence of 300 words", ["speed-up (ms)", *queries], rows)

    torch.set_num_threads(1)
    seconds = interleaved(short.margin_gradients(), rounds=11)
    rows = [["`HeadSplitEisner2O`", ratio(seconds[SUPAR_2O], seconds[semiparse.HeadSplitEisner2O])]]
    header = ["", "speed-up over SuPar's second-order `max` with backward (ms)"]
    print_table("`margin_loss` with its backward pass, at 32×40, 1 thread", header, rows)


def memory() -> None:
    torch.set_num_threads(1)
    batch = Batch.full(32, 40)
    rows = [
        [
            f"`{each.__name__}`",
            *(batch.ours(each, query, backend) for backend in ("compiled", "torch") for query in QUERIES),
        ]
        for each in STRUCTURES
    ]
    rows += [
        [peer, None, None, *(batch.peers(query)[peer] for query in QUERIES)]
        for peer in (SUPAR, TORCH_STRUCT, SUPAR_2O)
    ]
    cells = [
        [name, *(rounded(peak_megabytes(call)) if call else "" for call in calls)] for name, *calls in rows
    ]
    print_table(
        "Peak memory at 32×40, in MiB",
        ["", "compiled `argmax`", "compiled `marginals`", "torch `argmax`", "torch `marginals`"],
        cells,
    )
    grammar = pcfg(4, 20, 30, 60)
    rows = [[name, rounded(peak_megabytes(call))] for name, call in grammar.sums.items()]
    print_table(f"Peak memory of `PCFG` at {grammar.size}, in MiB", ["", "log Z with backward"], rows)


def scaling() -> None:
    import matplotlib.pyplot as plt

    torch.set_num_threads(1)
    lengths, curves = [10, 20, 40, 100, 200, 400], {}
    for words in lengths:
        batch = Batch.full(max(1, 1280 // words // max(1, words // 40)), words)
        calls = {each.__name__: batch.ours(each, "argmax") for each in STRUCTURES}
        calls |= batch.peers("argmax") if words <= 100 else {}
        for name, seconds in interleaved(calls, rounds=3 if words < 400 else 2).items():
            curves.setdefault(name, {})[words] = seconds / len(batch.lengths) * 1e3
    rows = [
        [f"`{name}`", f"{math.log10(curve[400] / curve[40]):.2f}"]
        for name, curve in curves.items()
        if 400 in curve
    ]
    print_table("Growth of `argmax` from 40 to 400 words", ["", "exponent"], rows)

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "semiparse"}
    figure, axes = plt.subplots(figsize=(7.5, 4.2), layout="constrained")
    for name, curve in curves.items():
        axes.loglog(
            list(curve), list(curve.values()), "o-" if 400 in curve else "s--", markersize=4, label=name
        )
    axes.set(xlabel="words", ylabel="ms a sentence, argmax, one thread")
    axes.set_xticks(lengths, map(str, lengths))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(PLOT, metadata={"Date": None})


def first_calls() -> None:
    def process(cache: str) -> list[float]:
        environment = os.environ | {"SEMIPARSE_CACHE": cache}
        return list(
            map(float, subprocess.check_output([sys.executable, "-c", FIRST_CALLS], env=environment).split())
        )

    turns = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            turns.append([process(cache), process(cache)])
    best = zip(("empty cache", "second process"), torch.tensor(turns).amin(dim=0).tolist(), strict=True)
    rows = [[name, *(f"{each:.2f}" for each in seconds)] for name, seconds in best]
    print_table(
        "Seconds for the first calls of `HeadSplitEisner2O`",
        ["", "`import torch`", "`argmax`", "then `marginals`"],
        rows,
    )


def warm_up() -> None:
    batch = Batch.full(2, 5)
    for structure in STRUCTURES:
        for query in (*QUERIES, "margin_loss"):
            batch.ours(structure, query)()


if __name__ == "__main__":
    sections = {
        each.__name__: each
        for each in (
            memory,
            headline,
            other_batches,
            labels,
            large_label_sets,
            alignments,
            layers,
            non_projective,
            native_code,
            other_semirings,
            attention,
            margin_and_threads,
            scaling,
            first_calls,
            gpu_resources,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument(
        "--device", default="cpu", help="cuda, mps and so on run a few comparisons there, and no more."
    )
    options = parser.parse_args()
    try:
        device = usable_device(options.device)
    except InputError as error:
        sys.exit(f"Nothing was measured: {error}.")
    if device.type == "cpu":
        warm_up()
        for section in options.only:
            sections[section]()
    else:
        compare_on(device)
        gpu_resources()
