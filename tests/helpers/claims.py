"""A small study, and a claim that its runs decide."""

STUDY = {"protocol": "ratio", "seeds": 3, "metrics": ["recall@5"], "models": {"Popularity": {}, "RP3beta": {}}}
CLAIM = {
    "study": "study.toml",
    "datasets": ["log"],
    "protocol": "ratio",
    "candidates": "all",
    "metrics": ["recall@5"],
    "model": "RP3beta",
    "beats": ["Popularity"],
}
