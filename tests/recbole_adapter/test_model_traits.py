import pytest

import hyperbole
from hyperbole import InputError, models
from hyperbole.models.base.general import CountingModel, InnerProductModel
from hyperbole.recbole_adapter.model_traits import get_model_class, get_model_traits
from hyperbole.recbole_adapter.registry import UNSUPPORTED_MODELS, VERIFIED_OPTIMIZATIONS, Optimization


@pytest.fixture
def register_model(monkeypatch):
    def register_class(model_class):
        monkeypatch.setattr(models, model_class.__name__, model_class, raising=False)
        monkeypatch.setitem(models.MODELS, model_class.__name__, "A new model")

    return register_class


@pytest.mark.parametrize("name", UNSUPPORTED_MODELS)
def test_an_unsupported_model_raises_input_error_with_the_reason(name):
    with pytest.raises(InputError, match=f"RecBole's {name} cannot be used: it "):
        hyperbole.run("quickstart", models=[name])


def test_a_registry_line_enables_the_optimizations_of_the_exact_class_only(register_model, monkeypatch):
    model_class = type("NewModel", (InnerProductModel,), {})
    assert get_model_traits(model_class).optimizations == ()
    register_model(model_class)
    assert get_model_traits(model_class).optimizations == tuple(Optimization)
    assert get_model_traits(type("NewModel", (model_class,), {})).optimizations == ()
    monkeypatch.setitem(VERIFIED_OPTIMIZATIONS, "NewModel", ())
    assert get_model_traits(model_class).optimizations == ()


@pytest.mark.parametrize("name", ["Popularity", "RP3beta", "EASE", "HGN"])
def test_an_untrained_or_unverified_model_has_no_optimizations(name):
    assert get_model_traits(get_model_class(name)).optimizations == ()


def test_is_deterministic_applies_to_the_exact_registered_class_only(register_model):
    model_class = type("NewModel", (CountingModel,), {"is_deterministic": True})
    subclass = type("NewSubclass", (model_class,), {})
    assert get_model_traits(model_class).is_stochastic
    register_model(model_class)
    register_model(subclass)
    assert not get_model_traits(model_class).is_stochastic
    assert get_model_traits(subclass).is_stochastic
