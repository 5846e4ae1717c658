"""The generated code of a few kernels, kept as text so that a reviewer sees what a change does to it.

`make golden` writes the files again, and one for each case that is added to `CASES`.
"""

from pathlib import Path

import pytest
import torch

from semiparse import CTC, Eisner, EisnerSatta, HeadSplitEisner2O, LinearChain
from semiparse.semirings import MaxSemiring

GOLDEN = Path(__file__).with_name("golden")

ARC, CUBE = torch.zeros(1, 3, 3), torch.zeros(1, 3, 3, 3)
HEAD_SPLIT = {"arc": ARC, "sib": CUBE, "left": ARC, "right": ARC}
CHAIN = {"emission": torch.zeros(1, 2, 12), "transition": torch.zeros(12, 12)}
CASES = {
    "ctc_max_plus": lambda: CTC(ARC, [[1]]).compiled(MaxSemiring),
    "eisner_argmax": lambda: Eisner(ARC).compiled("argmax"),
    "eisner_marginals": lambda: Eisner(ARC).compiled("marginals"),
    "eisner_marginals_on_a_gpu": lambda: Eisner(ARC).compiled("marginals", "cuda"),
    "eisner_satta_count": lambda: EisnerSatta({"arc": ARC, "span": CUBE}).compiled("count"),
    "head_split_eisner_2o_count": lambda: HeadSplitEisner2O(HEAD_SPLIT).compiled("count"),
    "linear_chain_log_partition": lambda: LinearChain(CHAIN).compiled("log_partition"),
}


def listing(name):
    compilation = CASES[name]()
    return "".join(f"=== {stage}\n{getattr(compilation, stage)}\n" for stage in ("program", "schedule", "ir"))


@pytest.mark.parametrize("name", CASES)
def test_the_generated_code_is_as_recorded(name):
    recorded = (GOLDEN / f"{name}.txt").read_text(encoding="utf-8")
    assert listing(name).splitlines() == recorded.splitlines(), "if the change is intended, run `make golden`"


if __name__ == "__main__":
    for name in CASES:
        (GOLDEN / f"{name}.txt").write_text(listing(name), encoding="utf-8")
