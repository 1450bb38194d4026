"""`overlap` changes which users are common, and nothing else."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.builders import compute_metrics
from helpers.datasets import list_id_pairs, load_interactions, make_interaction_log, make_test_split
from hyperbole.protocols.exchange import get_query_ids


def make_source(**options):
    logs = {"A": make_interaction_log(users=50), "B": make_interaction_log(seed=1).iloc[43:]}
    return {"domains": [{"path": log, "name": name} for name, log in logs.items()], **options}


def describe_split(split):
    """Return the rows and negatives in order, by their ids in the files."""
    description = []
    for stage in (split.validation, split.test):
        row_sets = [stage.train]
        for queries in stage.queries:
            row_sets += [queries.relevant, queries.history]
        for rows in row_sets:
            description.append([(user.removesuffix("@B"), item) for user, item in list_id_pairs(split, rows)])
        description += [queries.negatives.tolist() for queries in stage.queries if queries.negatives is not None]
    return description


@settings(max_examples=12)
@given(
    st.sampled_from(
        ["ratio", {"name": "sparse", "min_rows": 6}, {"name": "leave-one-out", "negatives": 9}, "time-cut"]
    ),
    st.sampled_from([{}, {"k_core": 7}, {"sample_users": 0.7}]),
    st.floats(0, 0.9),
    st.integers(0, 2**32),
)
def test_split_does_not_depend_on_overlap(protocol, filters, overlap, seed):
    full, reduced = (make_test_split(make_source(overlap=share, **filters), protocol, seed) for share in (1.0, overlap))
    assert len(reduced.ids.users) > len(full.ids.users)
    assert describe_split(reduced) == describe_split(full)


@pytest.mark.parametrize(
    ("model", "options"), [("Popularity", {}), ("BPR", {"epochs": 3, "train_batch_size": 64, "stopping_step": 1})]
)
def test_metrics_of_a_single_domain_model_do_not_depend_on_overlap(model, options):
    full, reduced = (
        make_test_split(make_source(overlap=share), {"name": "leave-one-out", "negatives": 9}) for share in (1.0, 0.3)
    )
    expected = compute_metrics(model, full, ["ndcg@10"], **options)
    assert compute_metrics(model, reduced, ["ndcg@10"], **options) == expected


def test_select_domain_preserves_the_query_order():
    split = make_test_split(make_source(overlap=0.3))
    domain = split.select_domain(1)
    expected = [name.removeprefix("B:").removesuffix("@B") for name in get_query_ids(split.ids, split.test.queries[1])]
    assert get_query_ids(domain.ids, domain.test.queries[0]).tolist() == expected


def test_data_fingerprint_depends_on_overlap():
    assert len({load_interactions(make_source(overlap=share)).fingerprint for share in (1.0, 0.5, 0.0)}) == 3
