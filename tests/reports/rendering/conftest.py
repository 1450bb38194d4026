from pathlib import Path

import pytest

from helpers.builders import make_fake_results
from hyperbole.reports.results import Results
from hyperbole.store.queries import Result

MARKUP_NAMES = ["a_b & <script>alert(1)</script>", "x|y", "=1+1", r"$\frac{a}{b$ 100% #1 ~^", "*_[é名](x)_*"]


@pytest.fixture
def markup_names():
    """Names with characters that are special in HTML, Markdown, LaTeX or spreadsheets."""
    return MARKUP_NAMES


@pytest.fixture(params=MARKUP_NAMES)
def markup_name(request):
    return request.param


@pytest.fixture
def markup_directory():
    """An output directory with one model for each of `MARKUP_NAMES`."""
    results = []
    for index, name in enumerate(MARKUP_NAMES):
        results += make_fake_results(name, [0.1 + index / 10, 0.2, 0.3], dataset=MARKUP_NAMES[0])
    Results(MARKUP_NAMES[0], results).write("out")
    return Path("out")


@pytest.fixture
def example_results():
    """Two tables. The first has finished, failed and missing rows, with sampled and full rankings."""
    return Results(
        "example",
        [
            *make_fake_results("Popularity", [(0.30, 0.10), (0.31, 0.11), (0.32, 0.12)], ties_won=0.5),
            *make_fake_results("BPR", [(0.40, 0.30), (0.4101, 0.31), (0.42, 0.32)]),
            *make_fake_results("Weak", [(0.1, 0.01), (0.2, 0.02), (0.3, 0.03)]),
            *make_fake_results("DHCF", [(0.50, 0.20), (0.51, 0.21), (0.5202, 0.22)]),
            *make_fake_results("Broken", [(0, 0)] * 3, error="it raised"),
            *(Result(result.run) for result in make_fake_results("Later", [(0, 0)] * 3)),
            *make_fake_results("BPR", [0.2] * 3, dataset="other", task="groups", metrics=["hit@5"]),
        ],
    )
