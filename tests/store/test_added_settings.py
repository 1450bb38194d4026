from pathlib import Path

import pytest

from helpers.builders import make_fake_results
from hyperbole.recbole_adapter.model_settings import resolve_settings
from hyperbole.recbole_adapter.model_traits import get_model_class
from hyperbole.store.added_settings import ADDED_SETTINGS
from hyperbole.store.queries import read_results
from hyperbole.store.run_store import RunStore


def store_and_read(model, settings, code=""):
    (result,) = make_fake_results(model, [0.1])
    key_inputs = result.record.key_inputs | {"model": model, "code": code, "settings": settings, "training": {}}
    store = RunStore(Path("out"))
    with store.acquire_lock():
        store.save_record(result.record.model_copy(update={"key_inputs": key_inputs}), result.per_query)
    (stored_result,) = read_results(store, [result.run])
    return stored_result


@pytest.mark.parametrize(
    ("model", "settings", "expected_additions", "has_note"),
    [
        ("DHCF", {"convolution": "jump"}, {"jump_position": "inside"}, True),
        ("DHCF", {"convolution": "hgnn"}, {"jump_position": "inside"}, False),
        ("DHCF", {"jump_position": "outside"}, {}, False),
        ("DHCF", {"jump_position": "inside"}, {}, False),
        ("HCR", {}, {"layer_aggregation": "mean", "fusion": "gate"}, False),
        ("BPR", {}, {}, False),
    ],
)
def test_a_record_gets_the_settings_that_it_predates(model, settings, expected_additions, has_note):
    result = store_and_read(model, settings)
    assert result.record.resolved_settings == settings | expected_additions
    assert any('jump_position = "inside"' in note for note in result.run.notes) == has_note


def test_a_recdr_record_gets_the_learned_reading():
    assert store_and_read("ReCDR", {}).record.resolved_settings == {
        "output_matrix": "learned",
        "edge_aggregation": "mean",
    }


def test_a_user_class_with_a_builtin_name_is_not_migrated():
    assert store_and_read("DHCF", {}, code="abc").record.resolved_settings == {}


@pytest.mark.parametrize("setting", ADDED_SETTINGS, ids=lambda setting: setting.name)
def test_the_listed_default_is_that_of_the_model(setting):
    assert resolve_settings(get_model_class(setting.model), {}, "model")[setting.name] == setting.default_value
