import os

import pytest
import torch

os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side, and so do their subprocesses
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
