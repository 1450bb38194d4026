import subprocess
import sys

import pytest

from helpers.datasets import load_interactions, make_interaction_log
from hyperbole import InputError


def test_a_threshold_that_empties_a_domain_names_it():
    domains = [
        {"path": make_interaction_log(), "name": "A"},
        {"path": make_interaction_log().assign(rating=1), "name": "B"},
    ]
    with pytest.raises(InputError, match="min_rating = 4 leaves B empty: its highest rating is 1"):
        load_interactions({"domains": domains, "min_rating": 4})


def test_time_false_drops_the_times_of_a_catalogue_data_set():
    assert load_interactions({"name": "ml-100k"}).rows.time is not None
    assert load_interactions({"name": "ml-100k", "time": False}).rows.time is None


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports require Python 3.15")
def test_importing_the_loaders_does_not_import_their_heavy_libraries():
    script = (
        "import sys, hyperbole.data.sources, hyperbole.data.readers.rankings, hyperbole.core.user_code, "
        "hyperbole.core.memory; print(sorted({'duckdb', 'pooch', 'psutil', 'urllib3'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
