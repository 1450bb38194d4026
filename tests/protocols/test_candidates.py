from collections import Counter

import numpy as np
from scipy.stats import chisquare

from hyperbole.data.interactions import Rows
from hyperbole.protocols.candidates import sample_negatives


def test_every_set_of_negatives_is_equally_likely():
    users = np.arange(1, 6001)
    known_rows = Rows(np.repeat(users, 2), np.tile([2, 5], len(users)))
    query_rows = Rows(users, np.full(len(users), 2))
    negatives = sample_negatives(query_rows, known_rows, range(1, 8), negative_count=3, seed=0, stream="test")
    counts = Counter(frozenset(row) for row in negatives)
    assert len(counts) == 10
    assert set(negatives.ravel()) == {1, 3, 4, 6, 7}
    assert chisquare(list(counts.values())).pvalue > 0.01
