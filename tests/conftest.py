import gc

import pytest
import torch
from hypothesis import settings

gc.set_threshold(50_000)  # By default, collections take a good share of the time in tracing and compiling.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.support", "tests.released.parses")
torch.set_num_threads(1)  # For the fixtures of a session, which come before the one below.


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full garbage collection walks all the imported modules and test items.


@pytest.fixture(autouse=True)
def _seeded_and_on_one_thread():
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The test processes already fill the cores.
