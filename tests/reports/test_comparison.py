"""A row's mode, intervals and activity groups."""

from dataclasses import replace

import numpy as np
import pytest

from helpers.builders import make_fake_results
from hyperbole.reports.grouping import build_tables
from hyperbole.reports.rendering.html import render_page
from hyperbole.reports.results import Results


def test_every_format_shows_the_mode():
    general = make_fake_results("A", [0.1], task="domains", mode="domains=separate")
    cross_domain = make_fake_results("CMF", [0.2], task="domains", mode="")
    results = Results("", general + cross_domain)
    page = render_page("page.html", "", results.tables, results.display_tables, [])["page.html"]
    assert "A [domains=separate]" in results.markdown()
    assert "A [domains=separate]" in page
    assert "A {[}domains=separate{]}" in results.latex()
    assert results.summary[["model", "mode"]].to_numpy().tolist() == [["A", "domains=separate"], ["CMF", ""]]
    assert [row.label for row in results.tables[0].rows] == ["A", "CMF"]
    assert ",".join(results.frame) == "dataset,protocol,track,target,candidates,model,variant,seed,metric,value"


@pytest.mark.parametrize(
    ("model", "task", "value", "fit_name", "is_baseline", "expected"),
    [
        ("BPR", "domains", "separate", "books fit", True, "domains=separate"),
        ("BPR", "domains", "pooled", "fit", True, "domains=pooled"),
        ("CMF", "domains", "separate", "fit", True, ""),
        ("CMF", "domains", "pooled", "fit", True, ""),
        ("Mine", "domains", "separate", "books fit", False, "domains=separate"),
        ("Mine", "domains", "separate", "fit", False, ""),
        ("BPR", "groups", "average", "fit", True, "groups=average"),
        ("HCR", "groups", "users", "fit", False, ""),
        ("Mine", "groups", "users", "fit", False, "groups mode not recorded"),
    ],
)
def test_the_mode_of_a_format_1_run_is_inferred_from_its_record(model, task, value, fit_name, is_baseline, expected):
    (result,) = make_fake_results(model, [0.1], task=task, baseline=is_baseline)
    key_inputs = result.record.key_inputs | {"training": {task: value}}
    record = result.record.model_copy(update={"key_inputs": key_inputs, "fits": {fit_name: result.record.fits["fit"]}})
    (table,) = build_tables([replace(result, record=record)])
    assert table.rows[0].mode == expected


def test_a_published_split_that_differs_between_seeds_has_an_interval():
    results = Results("", make_fake_results("Popularity", [0.1, 0.2, 0.3], protocol="published", random=False))
    assert results.summary["margin"].tolist() == [pytest.approx(4.3027 * 0.1 / 3**0.5, rel=1e-4)]


def test_activity_groups_have_equal_interaction_counts():
    (table,) = build_tables(make_fake_results("A", [4.5], by_query=np.arange(1.0, 9)))
    groups = table.rows[0].group_by_activity(table.columns[0])
    # History lengths 1 to 8 sum to 36. The cumulative sum reaches 9, 18 and 27 at lengths 4, 6 and 7.
    assert [(group.max_history_length, group.sample.mean) for group in groups] == [(4, 2.5), (6, 5.5), (7, 7), (8, 8)]
