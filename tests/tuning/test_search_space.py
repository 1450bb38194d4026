import pytest

from helpers.builders import make_spec
from hyperbole.recbole_adapter.model_traits import get_model_class, get_model_traits
from hyperbole.tuning.search_space import Range, get_builtin_space, is_on_edge, list_extreme_values, read_builtin_tables


@pytest.mark.parametrize("model_name", sorted(set(read_builtin_tables()) - {"trained", "unlisted"}))
def test_every_builtin_space_has_valid_settings(model_name):
    traits = get_model_traits(get_model_class(model_name))
    space = get_builtin_space(model_name, traits.requires_training)
    assert space
    for name, distribution in space.items():
        for value in list_extreme_values(distribution):
            spec = make_spec(model_name, **{name: value})
            assert (spec.training.model_dump() | spec.settings)[name] == value


@pytest.mark.parametrize(
    ("value", "distribution", "expected"),
    [
        (4, Range(low=0, high=100), True),
        (6, Range(low=0, high=100), False),
        (96, Range(low=0, high=100), True),
        (0.01, Range(low=0.001, high=1.0, log=True), False),
        (0.8, Range(low=0.001, high=1.0, log=True), True),
        (3, [2, 3, 1], True),
        (2, [2, 3, 1], False),
        (1, [1, 2], False),
        ("a", ["a", "b", "c"], False),
    ],
)
def test_the_edge_is_the_outer_5_percent_of_a_range_or_an_extreme_numeric_choice(value, distribution, expected):
    assert is_on_edge(value, distribution) == expected
