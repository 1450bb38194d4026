import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from helpers.builders import CPU
from hyperbole.data.interactions import Rows
from hyperbole.ops.negative_sampling import NegativeSampler


@pytest.mark.parametrize("user_count", [2, 200], ids=["lookup table", "binary search"])
def test_negatives_are_uniform_over_the_unseen_items_of_the_same_domain(user_count):
    rows = Rows(np.array([1, 1, 1]), np.array([1, 5, 2]))
    item_domains = np.array([0, 1, 2, 1, 2, 1, 1, 2, 1])
    sampler = NegativeSampler(rows, user_count, item_domains, CPU)
    sample_negatives = sampler.make_draw_function(torch.tensor([1, 1]), torch.tensor([5, 2]))
    negatives = sample_negatives(3000, torch.Generator().manual_seed(0)).T
    for row_negatives, unseen_items in zip(negatives, ([3, 6, 8], [4, 7]), strict=True):
        items, counts = row_negatives.unique(return_counts=True)
        assert items.tolist() == unseen_items
        assert chisquare(counts).pvalue > 0.01
