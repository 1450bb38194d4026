import torch
from hypothesis import given
from hypothesis import strategies as st

from hyperbole.ops.topk import find_top_scores


@given(st.integers(0, 2**31), st.integers(1, 900), st.integers(1, 25), st.sampled_from([2, 30, 10**6]))
def test_find_top_scores_matches_torch_topk(seed, item_count, k, level_count):
    generator = torch.Generator().manual_seed(seed)
    scores = torch.randint(level_count, (5, item_count), generator=generator).float().log()
    k = min(k, item_count)
    top_scores, top_columns = find_top_scores(scores, k)
    assert torch.equal(top_scores, scores.topk(k).values)
    assert torch.equal(top_scores, scores.gather(1, top_columns))
    assert all(len(set(columns)) == k for columns in top_columns.tolist())
