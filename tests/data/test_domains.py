import pandas as pd
import pytest

from helpers.builders import compute_metrics
from helpers.datasets import list_id_pairs, load_interactions, make_interaction_log, make_test_split


def parse_pairs(text):
    return pd.DataFrame([tuple(pair) for pair in text.split()], columns=["user", "item"])


def test_domains_join_users_and_never_items():
    data = load_interactions(
        {"domains": [{"path": parse_pairs("ax bx"), "name": "A"}, {"path": parse_pairs("bx cy"), "name": "B"}]}
    )
    assert (data.ids.users[1:].tolist(), data.ids.items[1:].tolist()) == (["a", "b", "c"], ["x", "x", "y"])
    assert (data.rows.user.tolist(), data.rows.item.tolist()) == ([1, 2, 2, 3], [1, 1, 2, 3])


@pytest.mark.parametrize(("overlap", "note"), [(0.25, "15 of 105 users are in both"), (0.0, "No user is in both")])
def test_overlap_splits_the_other_common_users_in_two(overlap, note):
    data = load_interactions(
        {"domains": [{"path": make_interaction_log(), "name": name} for name in "AB"], "overlap": overlap}
    )
    first, second = (set(queries.history.user) for queries in make_test_split(data).test.queries)
    assert (len(first), len(second), len(first & second)) == (60, 60, 60 * overlap)
    assert note in data.notes[-1]
    assert len(compute_metrics("ReCDR", make_test_split(data), epochs=1, n_walks=1)) == 4


def test_a_domain_keeps_its_time_order_beside_one_without_times():
    timed_log = make_interaction_log()
    domains = [{"path": timed_log[["user", "item"]], "name": "A"}, {"path": timed_log, "name": "B"}]
    split = make_test_split({"domains": domains, "sample_users": 0.9})
    latest = timed_log.sort_values("time").groupby("user")["item"].last()
    assert list_id_pairs(split, split.test.queries[1].relevant) == list(latest[split.ids.users[1:]].items())
