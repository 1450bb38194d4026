"""Small synthetic data sets and study files."""

from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w

from hyperbole.data.interactions import Interactions
from hyperbole.data.sources import Source
from hyperbole.protocols.definitions import parse_protocol
from hyperbole.protocols.splitting import make_split

_CLUSTER_COUNT = 4
_GROUP_FILES = {
    "groupMember": "g1 a,b\ng2 c\ng3 a,lurker\n",
    "groupRatingTrain": "g1 x\ng1 y\ng2 x\n",
    "groupRatingTest": "g1 z\ng3 x\n",
    "groupRatingNegative": "(g3,x) y z\n(g1,z) w w\n",
    "userRatingTrain": "a z\na y\nb z\nc w\n",
    "userRatingTest": "b y\n",
    "userRatingNegative": "(b,y) x w\n",
}


def make_interaction_log(users=60, items=48, items_per_user=8, seed=0):
    """Give each user `items_per_user` items from the quarter of the items that matches their cluster."""
    rng = np.random.default_rng(seed)
    rows = []
    for user in range(users):
        indices = rng.permutation(items // _CLUSTER_COUNT)[:items_per_user]
        rows += [(f"u{user}", f"i{_CLUSTER_COUNT * index + user % _CLUSTER_COUNT}") for index in indices]
    log = pd.DataFrame(rows, columns=["user", "item"])
    log["rating"] = rng.integers(2, 11, len(log)) / 2
    log["time"] = 1_600_000_000 + 86_400 * rng.permutation(len(log))
    return log


def load_interactions(config):
    return Source.from_config(config).load_interactions(Path())


def make_test_split(source, protocol="leave-one-out", seed=0):
    """Split `source`, which is an Interactions or a study's data set entry."""
    interactions = source if isinstance(source, Interactions) else load_interactions(source)
    return make_split(interactions, parse_protocol(protocol), seed)


def list_id_pairs(split, rows):
    """Return `rows` as (user, item) pairs of original ids."""
    return list(zip(split.ids.users[rows.user], split.ids.items[rows.item], strict=True))


def write_study(name="study.toml", **content):
    defaults = {"datasets": ["log.csv"], "metrics": ["ndcg@10"], "seeds": 1, "models": {"Popularity": {}}}
    Path(name).write_text(tomli_w.dumps(defaults | content), "utf-8")
    return name


def write_groups(directory="groups", **overrides):
    """Write group data to `directory`, and return its data set entry. An override of None omits that file."""
    Path(directory).mkdir()
    for name, text in (_GROUP_FILES | overrides).items():
        if text is not None:
            Path(directory, f"{name}.txt").write_text(text, "utf-8")
    return {"groups": directory}
