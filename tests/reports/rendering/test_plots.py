from xml.etree import ElementTree

import pytest

from helpers.builders import make_fake_results
from hyperbole.reports.grouping import build_tables
from hyperbole.reports.rendering.plots import draw_plots


def draw_svgs(results):
    (table,) = build_tables(results)
    return {plot.name: plot.svg for plot in draw_plots(table)}


def test_the_interval_plot_shows_names_literally(markup_directory, markup_names):
    (path,) = (markup_directory / "plots").glob("*-models.svg")
    assert set(markup_names) <= set(ElementTree.parse(path).getroot().itertext())


def test_the_sweep_plot_shows_names_literally(markup_name):
    results = []
    for length in (1, 2):
        swept = {markup_name: [markup_name] * length}
        results += make_fake_results(markup_name, [0.1, 0.2], variant=str(length), recipe=str(length), swept=swept)
    assert markup_name in ElementTree.fromstring(draw_svgs(results)["ablation"]).itertext()


@pytest.mark.parametrize(
    ("values_by_depth", "expected"),
    [({1: [0.1, 0.2]}, {"models": False}), ({1: [0.1, 0.2], 2: [0.3]}, {"models": True, "ablation": True})],
)
def test_single_seeds_are_marked_and_a_sweep_of_one_value_is_not_plotted(values_by_depth, expected):
    results = []
    for depth, values in values_by_depth.items():
        results += make_fake_results("DHCF", values, variant=f"n={depth}", recipe=str(depth), swept={"n": depth})
    svgs = draw_svgs(results)
    assert {name: b"one seed" in svgs[name] for name in ("models", "ablation") if name in svgs} == expected
