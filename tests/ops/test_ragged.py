import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from hyperbole.ops.ragged import RaggedBatch


@given(st.integers(0, 10**6), st.integers(1, 600))
def test_blocks_preserve_all_positions_and_the_row_order(seed, row_count):
    lengths = torch.tensor(np.random.default_rng(seed).geometric(0.1, row_count).clip(max=50))
    padded = (torch.arange(50) < lengths[:, None]) * torch.arange(1, row_count + 1)[:, None]
    ragged = RaggedBatch(lengths, 50)
    blocks = ragged.split_blocks(ragged.flatten_padded(padded))
    assert torch.equal(ragged.join_blocks(block.sum(1) for block in blocks), padded.sum(1))
