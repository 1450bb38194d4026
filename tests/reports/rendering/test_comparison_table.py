from helpers.builders import make_fake_results
from hyperbole.reports.rendering.html import render_page
from hyperbole.reports.rendering.plots import draw_plots
from hyperbole.reports.rendering.table import Cell
from hyperbole.reports.results import Results


def test_cells_have_ranks_significance_marks_and_gains(example_results):
    table = example_results.display_tables[0]
    rows = {row[0].text: row for row in table.rows}
    best_cell = rows["DHCF"][1]
    assert best_cell == Cell(
        "0.5101 ± 0.0251", rank=1, significance_mark="*", annotation="(+24.4% ± 0.1%)", sort_value=best_cell.sort_value
    )
    assert rows["DHCF"][-1].text == "3"
    assert (rows["BPR"][1].rank, rows["BPR"][1].significance_mark) == (2, "†")
    assert [row[2].significance_mark for row in table.rows[:4]] == ["†", "*", "†", "†"]
    assert (rows["Broken"][1].text, rows["Broken"][-1].text) == ("failed", "0 (3 failed)")
    assert (rows["Later"][1].text, rows["Later"][-1].text) == ("not run", "0 (3 not run)")


def test_notes_list_failures_weak_models_rank_swaps_and_ties(example_results):
    assert example_results.display_tables[0].notes == [
        "Broken failed: it raised",
        "Not above Popularity on recall@20 (all): Weak.",
        "The order changes in the full ranking: BPR passes DHCF on recall@20.",
        "Popularity ties on a target in 3 of 8 queries.",
    ]


def test_every_format_shows_a_gain_with_its_interval():
    # The paired differences 0.04, 0.05 and 0.06 have a half-width of 4.3027 * 0.01 / sqrt(3), or 12.4% of 0.2.
    runs = make_fake_results("BPR", [0.1, 0.2, 0.3]) + make_fake_results("DHCF", [0.14, 0.25, 0.36])
    results = Results("", runs)
    page = render_page("page.html", "", results.tables, results.display_tables, [])["page.html"]
    assert "(+25.0% ± 12.4%)" in results.markdown()
    assert "(+25.0% ± 12.4%)" in page
    assert r"(+25.0\% $\pm$ 12.4\%)" in results.latex()


def test_a_gain_of_one_seed_has_no_interval():
    results = Results("", make_fake_results("BPR", [0.2]) + make_fake_results("DHCF", [0.25]))
    assert results.display_tables[0].rows[1][1].annotation == "(+25.0%)"


def test_plots_show_the_full_ranking_and_tables_keep_their_order(example_results):
    table = example_results.tables[0]
    svg = draw_plots(table)[0].svg.decode()
    assert ("recall@20 (all)" in svg, "recall@20 (sampled)" in svg) == (True, False)
    assert [column.candidates for column in table.columns] == ["sampled", "all"]
