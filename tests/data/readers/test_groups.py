import pytest

from helpers.builders import compute_metrics
from helpers.datasets import list_id_pairs, load_interactions, make_test_split, write_groups
from hyperbole import InputError


def test_popularity_on_group_files_matches_a_worked_example():
    # Among groups x has 2 and y has 1. g1's z ties with both copies of w, and g3's x wins.
    # Among users z has 2, and y and w have 1. So b's y ties with w for rank 1.
    metrics = compute_metrics("Popularity", make_test_split(write_groups(), "published"), ["hit@1"])
    assert metrics["group", "sampled"] == pytest.approx([(1 / 3 + 1) / 2])
    assert metrics["user", "sampled"] == pytest.approx([1 / 2])


@pytest.mark.parametrize(("model", "groups"), [("HCR", "users"), ("AGREE", "users"), ("BPR", "least-misery")])
def test_groups_with_one_member_an_inactive_member_or_no_rows_get_finite_scores(model, groups):
    metrics = compute_metrics(model, make_test_split(write_groups(), "published"), ["hit@3"], epochs=2, groups=groups)
    # Each query has three candidates, so only a missing query or a non-finite score can fail.
    assert metrics["group", "sampled"] == [1]


def test_headers_delimiters_and_a_bom_do_not_change_the_fingerprint():
    reformatted = {
        "groupMember": "\ufeffGroup;Members\r\ng1;a, b\r\n\r\ng2;c\r\ng3;a, lurker\r\n",
        "userRatingTest": "b\ty\n",
        "groupRatingTrain": "g1;x;0,5\ng1;y;1,5\ng2;x;2,0\n",
    }
    assert (
        load_interactions(write_groups("reformatted", **reformatted)).fingerprint
        == load_interactions(write_groups()).fingerprint
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"groupMember": "g1 a\ng2\ng3 b\n"}, "line 2: group g2 has no members"),
        ({"groupMember": "g1 a\ng3 b\n"}, "group g2 has rows"),
        ({"groupRatingNegative": "(g1,z) w\n"}, r"no line for the test row \(g3,x\)"),
        ({"userRatingTest": None}, "lacks userRatingTest.txt"),
        ({"userRatingTrain": "a x high\n"}, "'high'.* is not a number"),
        ({"groupMember": "g1 1,2\ng2 3\ng3 1\n"}, "no member .* has a user row.*'1'.*'a'"),
        ({"groupMember": "g1 a,17\ng2 c\ng3 a\n", "userRatingTrain": "a x\nu17 x\n"}, "member '17' .* user 'u17'"),
        ({"groupMember": "g1 a,7\ng2 c\ng3 a\n", "userRatingTrain": "a x\n007 x\nc x\n"}, "member '7' .* user '007'"),
        ({"groupMember": "g1 a,B\ng2 c\ng3 a\n"}, "member 'B' .* user 'b'"),
        (
            {"userRatingTrain": "a ix\n", "userRatingTest": "b iy\n", "userRatingNegative": "(b,iy) ix\n"},
            "none in common",
        ),
        ({"userRatingTrain": "a x 5 2024-01-31 14:05\n"}, "5 columns and no header. Set `rating` and `time`"),
    ],
)
def test_invalid_group_files_name_the_cause(changes, message):
    with pytest.raises(InputError, match=message):
        load_interactions(write_groups(**changes))


NO_TEST_FILES = dict.fromkeys(f"{kind}Rating{part}" for kind in ("group", "user") for part in ("Test", "Negative"))


@pytest.mark.parametrize(
    "group_rows",
    [
        "g1 x 5 30\ng1 y 5 10\ng1 z 5 40\ng1 w 5 20\n",
        "g1 x 1600000030\ng1 y 1600000010\ng1 z 1600000040\ng1 w 1600000020\n",
        "Group ID;Venue;Timestamp;Rating\ng1;x;3;5\ng1;y;1;5\ng1;z;4;5\ng1;w;2;5\n",
        "timestamp,rating,item_id,group_id\n3,5,x,g1\n1,5,y,g1\n4,5,z,g1\n2,5,w,g1\n",
        "gid,thing,label,time\ng1,x,1,3\ng1,y,1,1\ng1,z,1,4\ng1,w,1,2\ng1,v,0,5\n",
        "group,item,timestamp\ng1,x,3\ng1,y,1\ng1,z,4\ng1,w,2\n",
        "group,item,visited_at\ng1,x,2024-01-03\ng1,y,2024-01-01\ng1,z,2024-01-04\ng1,w,2024-01-02\n",
        "g1,x,5,2024-01-03 10:00\ng1,y,5,2024-01-01 10:00\ng1,z,5,2024-01-03 11:00\ng1,w,5,2024-01-02 10:00\n",
    ],
)
@pytest.mark.parametrize("user_rows", ["a x\na y\na z\n", "a x 1 1\na y 1 2\na z 1 3\n"])
def test_leave_one_out_holds_out_a_groups_latest_row(group_rows, user_rows):
    data = load_interactions(write_groups(groupRatingTrain=group_rows, userRatingTrain=user_rows, **NO_TEST_FILES))
    for seed in range(5):
        split = make_test_split(data, seed=seed)
        assert list_id_pairs(split, split.test.queries[0].relevant) == [("g1", "z")]
        assert list_id_pairs(split, split.test.queries[0].history) == [("g1", "y"), ("g1", "w"), ("g1", "x")]


def test_sampled_groups_keep_their_members_rows():
    source = write_groups(
        groupMember="".join(f"g{index} u{2 * index},u{2 * index + 1}\n" for index in range(100)),
        groupRatingTrain="".join(f"g{index} x\n" for index in range(100)),
        userRatingTrain="".join(f"u{index} x\n" for index in range(300)),
        **NO_TEST_FILES,
    )
    data = load_interactions(source | {"sample_users": 0.3})
    active_ids = set(data.ids.users[data.rows.user])
    groups = [index for index in range(100) if f"g{index}" in active_ids]
    assert 15 < len(groups) < 45
    assert [index for index in range(200) if f"u{index}" in active_ids] == [
        2 * index + offset for index in groups for offset in (0, 1)
    ]
    assert 15 < sum(f"u{index}" in active_ids for index in range(200, 300)) < 45


@pytest.mark.parametrize(("options", "rating"), [({}, 0), ({"min_rating": 4}, 3)])
def test_a_group_test_row_with_a_low_rating_is_dropped(options, rating):
    split = make_test_split(write_groups(groupRatingTest=f"g1 z {rating}\ng3 x 5\n") | options, "published")
    queries = split.test.queries[0]
    assert list_id_pairs(split, queries.relevant) == [("g3", "x")]
    assert split.ids.items[queries.negatives].tolist() == [["y", "z"]]


@pytest.mark.parametrize(
    ("name", "expected"), [("mafengwo", "99b050d326f18fe13ed1"), ("camra2011", "88b159e4f6dfc8748471")]
)
def test_the_catalogues_group_data_has_the_fingerprint_of_the_published_runs(load_public_dataset, name, expected):
    assert load_public_dataset(name).fingerprint == expected


def test_members_and_ragged_negatives_are_encoded_in_test_row_order():
    data = load_interactions(write_groups(groupRatingNegative="(g3,x) y z w\n(g1,z) w\n"))
    assert data.ids.users[1:].tolist() == ["a", "b", "c", "lurker", "g1", "g2", "g3"]
    assert data.ids.items[1:].tolist() == ["w", "x", "y", "z"]
    assert data.ids.members.user.tolist() == [5, 5, 6, 7, 7]
    assert data.ids.members.item.tolist() == [1, 2, 3, 1, 4]
    assert data.negatives.tolist() == [[1, 0, 0], [3, 4, 1], [2, 1, 0]]
