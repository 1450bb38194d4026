"""The committed tables, verdicts and prose match the committed run records."""

import html
import re
from pathlib import Path

import pandas as pd
import pytest

import hyperbole
from hyperbole.planning.planner import Planner
from hyperbole.studies.schema import list_builtin_studies, load_study
from hyperbole.studies.selection import make_selection
from reports import publish

ROOT = Path(__file__).parent.parent
TRIAL_COLUMNS = ["dataset", "model", "trial", "validation", "pruned", "error"]


@pytest.fixture(autouse=True)
def _change_to_repository_root(_use_temporary_directory, monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.fixture(scope="module")
def studies():
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(ROOT)
        return publish.load_published_results()


def test_the_tables_of_each_study_match_its_records(studies, tmp_path):
    assert studies
    assert set(studies) == {path.parent.name for path in ROOT.glob("reports/*/tables.md")}
    for name, results in studies.items():
        directory = Path("reports", name)
        results.write(tmp_path, page=False)
        for file_name in ("tables.md", "tables.tex", "results.csv"):
            expected = (tmp_path / file_name).read_text("utf-8")
            assert (directory / file_name).read_text("utf-8") == expected, directory / file_name
        pd.testing.assert_frame_equal(pd.read_csv(directory / "tables.csv"), pd.read_csv(tmp_path / "tables.csv"))


def test_the_verdict_pages_and_readmes_match_the_records(studies):
    for path, expected in publish.render_markdown_pages(studies).items():
        assert path.read_text("utf-8") == expected, f"{path} is out of date: run `nox -s reports`"


def test_a_parameter_share_has_no_tuned_verdict():
    _, table = hyperbole.verify("reports", papers=["dhcf"]).display_tables
    (row,) = [row for row in table.rows if "sixth" in row[0].text]
    cells = dict(zip(table.header, row, strict=True))
    assert cells["verdict"].text.startswith("reproduced")
    assert cells["tuned"].text == ""


def test_the_leaderboard_page_has_every_cell_in_order(studies):
    page = Path("reports/leaderboard/leaderboard.html").read_text("utf-8")
    page_cells = [html.unescape(text) for text in re.findall(r"<td[^>]*>([^<]*)", page)]
    tables = publish.build_leaderboard(studies).display_tables
    assert page_cells == [cell.text for table in tables for row in table.rows for cell in row]


@pytest.mark.parametrize("page_path", [Path("README.md"), Path("docs/findings.md")], ids=str)
def test_each_value_in_the_prose_is_in_a_table_that_its_paragraph_links_to(page_path):
    prose = publish.GENERATED_BLOCK_PATTERN.sub("", page_path.read_text("utf-8"))
    value_count = 0
    for paragraph in re.split(r"\n\n|\n(?=- )", prose):
        links = re.findall(r"\]\(([^)#]*reports/[^)#]+\.md)", paragraph)
        linked_text = "".join((page_path.parent / link).read_text("utf-8") for link in links)
        values = re.findall(r"\b0\.\d{4}\b", paragraph)
        assert [value for value in values if value not in linked_text] == [], paragraph
        value_count += len(values)
    assert value_count > 0


def test_the_records_total_under_20_megabytes():
    paths = [*ROOT.glob("reports/*/runs/*.npz"), *ROOT.glob("reports/*/runs.json")]
    assert 0 < sum(path.stat().st_size for path in paths) < 20e6


@pytest.mark.parametrize("search_path", sorted(ROOT.glob("reports/searches/*.toml")), ids=lambda path: path.stem)
def test_a_builtin_tuned_study_has_the_settings_of_the_best_of_20_trials(search_path):
    searched_models = set(Planner(make_selection(load_study(search_path)), "cpu").model_loaders) - {"Popularity"}
    trials_path = search_path.with_suffix(".csv")
    study_name = f"tuned-{search_path.stem}"
    assert trials_path.exists() == (study_name in list_builtin_studies())
    if not trials_path.exists():
        return
    study = load_study(study_name)
    trials = pd.read_csv(trials_path)
    assert study.track == "tuned"
    assert trials["model"].value_counts().to_dict() == dict.fromkeys(searched_models, 20)
    for (dataset, model), model_trials in trials.groupby(["dataset", "model"]):
        best_trial = model_trials.loc[model_trials["validation"].idxmax()]
        best_settings = best_trial.drop(TRIAL_COLUMNS).dropna().to_dict()
        assert best_settings or best_trial["trial"] == model_trials["trial"].min(), model  # The first has the defaults.
        entry = study.content.models[model]
        study_settings = study.content.training | entry | entry["on"][dataset]
        for name, value in best_settings.items():
            assert value in (study_settings[name], str(study_settings[name])), (model, name)


def test_no_verdict_shows_nan():
    assert not re.search(r"\bnan\b", hyperbole.verify("reports").markdown())
