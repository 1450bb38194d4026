import pandas as pd

from helpers.datasets import list_id_pairs, load_interactions, make_interaction_log


def parse_pairs(text):
    return pd.DataFrame([tuple(pair) for pair in text.split()], columns=["user", "item"])


def test_k_core_repeats_until_nothing_changes():
    # Dropping z leaves c with one item, and a repeated pair counts once.
    data = load_interactions({"path": parse_pairs("ax ay bx by cy cz dx dx"), "k_core": 2})
    assert sorted(list_id_pairs(data, data.rows)) == [("a", "x"), ("a", "y"), ("b", "x"), ("b", "y")]


def test_sampled_users_stay_the_same_as_the_log_grows():
    small, large = (
        set(load_interactions({"path": make_interaction_log(users), "sample_users": 0.5}).ids.users[1:])
        for users in (200, 400)
    )
    assert 80 < len(small) < 120
    assert small == {user for user in large if int(user[1:]) < 200}
