"""The built-in papers are consistent with the built-in studies."""

from pathlib import Path

import pytest

from hyperbole.planning.planner import Planner
from hyperbole.protocols.metric_spec import Metric
from hyperbole.reports.claims.report import Verification
from hyperbole.reports.claims.schema import list_builtin_papers, load_papers
from hyperbole.store.records import format_model_label
from hyperbole.studies.schema import load_study
from hyperbole.studies.selection import make_selection


def list_paper_track_labels(selection, dataset):
    return {
        format_model_label(model, variant.name)
        for model, entry in selection.models.items()
        for variant in entry.expand_variants(dataset)
        if selection.get_track(True, model, variant.name) == "paper"
    }


def test_the_builtin_papers_are_found_in_the_package():
    assert list(list_builtin_papers()) == ["dhcf", "hcr", "hyperrec", "ngcf", "recdr"]


@pytest.mark.parametrize("paper", load_papers([]), ids=lambda paper: paper.name)
def test_the_study_of_each_claim_produces_its_rows_on_the_paper_track(paper):
    for claim in paper.claims:
        if claim.not_checkable is not None:
            continue
        selection = make_selection(load_study(claim.study))
        dataset_protocols = {(entry.source.label, entry.protocol.label) for entry in selection.datasets}
        for context in claim.iterate_contexts():
            assert (context.dataset, context.protocol) in dataset_protocols
            assert Metric.from_text(context.metric) in selection.metrics
            assert set(claim.labels) <= list_paper_track_labels(selection, context.dataset)


def test_missing_runs_select_only_the_compared_variants():
    selections = {}
    for runs in Verification(load_papers(["hcr", "dhcf"]), [], Path()).missing_runs:
        selections[runs.study] = make_selection(load_study(runs.study), [runs.dataset], runs.models)
    variants = {variant.name for variant in selections["groups-ablation"].models["HCR"].expand_variants("")}
    assert variants == {"member level", "group level", *(f"n_layers={depth}" for depth in range(1, 6))}
    assert len(list(selections["connectivity"].models["DHCF"].expand_variants(""))) == 9


@pytest.mark.parametrize("paper", load_papers([]), ids=lambda paper: paper.name)
def test_each_paper_has_headline_claims_and_valid_readings(paper):
    assert any(claim.headline for claim in paper.claims)
    for study_name in {claim.study for claim in paper.claims}:
        for reading in paper.readings:
            Planner(make_selection(load_study(study_name), reading=reading), "cpu")  # It validates the settings.
