import shlex
from pathlib import Path

import pytest
import tomli_w

import hyperbole
from helpers.claims import CLAIM, STUDY
from helpers.datasets import write_study
from hyperbole import InputError
from hyperbole.reports.claims.schema import load_reading
from hyperbole.studies.readings import apply_reading
from hyperbole.studies.schema import load_study


def make_reading(name, beta, **fields):
    return {"name": name, "model": "RP3beta", "settings": {"beta": beta}, "source": "Here"} | fields


def write_paper(readings=None, **claim_changes):
    readings = readings or [make_reading("plain", 0.0), make_reading("damped", 9.0)]
    content = {"description": "A paper", "source": "Here", "readings": readings, "claims": [CLAIM | claim_changes]}
    Path("paper.toml").write_text(tomli_w.dumps(content))


def write_models(**entry):
    write_study(**STUDY | {"models": {"Popularity": {}, "RP3beta": {"beta": 0.0} | entry}})


@pytest.fixture(autouse=True)
def _write_inputs(_use_temporary_directory, log_file):
    write_models()
    write_paper()


def verify_paper(run_missing=False):
    verification = hyperbole.verify("out", papers=["paper.toml"], run_missing=run_missing)
    return verification, verification.findings[0].findings[0]


def list_labels_by_directory():
    paths = Path("out").glob("*/runs.json")
    return {path.parent.name: {result.run.label for result in hyperbole.report(path.parent).results} for path in paths}


@pytest.mark.parametrize("step", [1, -1], ids=["plain first", "plain last"])
def test_verify_runs_only_the_readings_that_the_plain_rows_do_not_serve(step):
    write_paper([make_reading("plain", 0.0), make_reading("damped", 9.0)][::step])
    _, finding = verify_paper(run_missing=True)
    assert list_labels_by_directory() == {"study": {"Popularity", "RP3beta"}, "study-damped": {"RP3beta"}}
    for name, beta in {"plain": 0.0, "damped": 9.0}.items():
        frame = hyperbole.run(STUDY | {"datasets": ["log.csv"], "models": {"RP3beta": {"beta": beta}}}).frame
        assert finding.reading_findings[name].measured.startswith(f"{frame['value'].mean():.4f}")
    (table,) = hyperbole.report("out").tables
    assert {row.label for row in table.rows} == {"Popularity", "RP3beta [study]", "RP3beta [study-damped]"}


def test_a_value_that_one_reading_reproduces_depends_on_the_reading(cli):
    write_study(**STUDY | {"split_seed": 0, "models": {"Popularity": {}, "RP3beta": {"beta": 0.0}}})
    value = float(hyperbole.run("study.toml", models=["RP3beta"], out="out/study").frame["value"].mean())
    write_paper(values={"RP3beta": [value]}, beats=[], headline=True)
    arguments = ["verify", "out", "--paper", "paper.toml", "--strict"]
    status, output, _ = cli(*arguments)
    assert (status, "reproduced [damped: not run]" in output) == (1, True)
    status, output, _ = cli(*arguments, "--run")
    assert status == 1
    assert "depends on the reading for recall@5 (plain: reproduced; damped: not reproduced (lower))" in output
    assert output.index("depends on the reading") < output.index("1 claims: 1 depends on reading") < output.index("|")


def test_the_printed_commands_produce_the_missing_rows(cli):
    hyperbole.run("study.toml", out="out/study", dry_run=True)
    verification, _ = verify_paper()
    commands = [runs.format_command(Path("out")) for runs in verification.missing_runs]
    assert ["--reading paper.toml:damped" in command for command in commands] == [False, True]
    for command in commands:
        assert cli(*shlex.split(command)[1:])[0] == 0
    assert verify_paper()[0].missing_runs == []


def test_an_edit_of_a_reading_makes_only_its_rows_stale():
    verify_paper(run_missing=True)
    write_paper([make_reading("plain", 0.0), make_reading("damped", 5.0)])
    _, finding = verify_paper()
    assert (finding.verdict, finding.missing_readings) == ("reproduced", ["damped"])
    assert "have changed" in finding.reason
    assert verify_paper(run_missing=True)[1].missing_readings == []
    write_models(alpha=0.5)
    assert verify_paper()[1].verdict == "not run"


def test_a_row_that_ignores_or_overrides_the_reading_is_run_once():
    write_models(variants={"flat": {"alpha": 0.5}, "fixed": {"beta": 0.25}})
    readings = [make_reading("plain", 0.0), make_reading("damped", 9.0, ignored_with={"alpha": 0.5})]
    write_paper(readings, beats=["RP3beta (flat)", "RP3beta (fixed)"])
    verification, _ = verify_paper(run_missing=True)
    assert verification.missing_runs == []
    assert list_labels_by_directory()["study-damped"] == {"RP3beta"}


def test_a_reading_overrides_the_model_but_not_its_sweeps():
    write_models(on={"log": {"beta": 0.1, "alpha": 0.7}}, sweep={"alpha": [0.5]})
    write_paper([make_reading("damped", 9.0, settings={"beta": 9.0, "alpha": 2.0})])
    study = apply_reading(load_study("study.toml"), load_reading("paper.toml:damped"))
    (variant,) = study.models["RP3beta"].expand_variants("log")
    assert (study.name, variant.name, variant.settings) == ("study-damped", "alpha=0.5", {"beta": 9.0, "alpha": 0.5})


def test_a_builtin_reading_keeps_the_track_and_skips_rows_without_a_jump():
    study = apply_reading(load_study("convolution"), load_reading("dhcf:inside"))
    assert (study.track, list(study.models)) == ("paper", ["DHCF"])
    assert [variant.settings["convolution"] for variant in study.models["DHCF"].expand_variants("")] == ["jump"] * 2


def test_the_default_output_directory_has_the_name_of_the_reading(cli):
    assert cli("run", "study.toml", "--reading", "paper.toml:damped", "--dry-run")[0] == 0
    assert Path("results/study-damped/runs.json").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reading": "damped"}, "PAPER:NAME"),
        ({"reading": "paper.toml:dampd"}, "unknown reading"),
        ({"reading": "ngcf:any"}, "lists no `readings`"),
        ({"reading": "dhcf:inside"}, "DHCF, which study does not train"),
        ({"reading": "paper.toml:damped", "models": ["Popularity"]}, "runs only RP3beta"),
    ],
)
def test_an_invalid_reading_argument_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        hyperbole.run("study.toml", **arguments)


@pytest.mark.parametrize(
    ("readings", "message"),
    [
        ([make_reading("a", 0.0), make_reading("A", 1.0)], "two readings have the name"),
        ([make_reading("../a", 0.0)], "reading 1: name"),
        ([make_reading("a", 0.0, model="RP3")], "'RP3', which no claim names"),
    ],
)
def test_an_invalid_reading_entry_is_rejected(readings, message):
    write_paper(readings)
    with pytest.raises(InputError, match=message):
        verify_paper(run_missing=True)
