from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from helpers.builders import make_fake_results
from hyperbole.reports.grouping import build_tables
from hyperbole.reports.statistics import Sample, adjust_p_values, compare_samples

FIRST = np.array([[0.9, 0.5, 0.7, 0.2], [0.8, 0.6, 0.9, 0.3], [1, 0.7, 0.8, 0.4]])
SECOND = np.array([[0.5, 0.4, 0.3, 0.2], [0.6, 0.3, 0.4, 0.1], [0.4, 0.5, 0.5, 0.3]])
EXACT = {"has_random_model": False}
OWN_SPLITS = {"has_random_split": True}
SEEDS = st.integers(0, 10**6)


def make_sample(matrix, **fields):
    fields = {"has_random_split": False} | fields
    return Sample(dict(enumerate(matrix.mean(axis=1).tolist())), frozenset(), query_values=matrix, **fields)


def list_statistics(contrast):
    variances = [contrast.seed_variance, contrast.query_variance, contrast.seed_degrees_of_freedom]
    return [contrast.difference, *variances, contrast.get_half_width(0.05), contrast.get_half_width(0.10), contrast.p]


UNPAIRED = [0.275, 0.0025, 0.00423611, 3.2, 0.257893, 0.191374, 0.042572]
PAIRED = [0.275, 0.000625, 0.00388889, 2, 0.225737, 0.163911, 0.031566]
AGAINST_EXACT = [0.3, 0.001875, 0.00784722, 2, 0.337917, 0.243818, 0.064919]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (make_sample(FIRST, model="A"), make_sample(SECOND, model="B"), UNPAIRED),
        (make_sample(FIRST, model="A"), make_sample(SECOND, model="A"), PAIRED),
        (make_sample(FIRST, **OWN_SPLITS), make_sample(SECOND, **OWN_SPLITS), PAIRED),
        (make_sample(FIRST, model="A"), make_sample(SECOND[:1], model="A", **EXACT), AGAINST_EXACT),
        (make_sample(FIRST), make_sample(SECOND[[0, 0, 0]], **EXACT), AGAINST_EXACT),
    ],
)
def test_contrasts_match_the_worked_examples(first, second, expected):
    assert list_statistics(compare_samples(first, second)) == pytest.approx(expected, rel=2e-5)


def test_a_contrast_of_real_runs_matches_the_worked_example():
    # recall@20 of five seeds and 943 users, from the records of reports/tuned-sparse at commit f8fc6aa.
    with np.load(Path(__file__).with_name("tuned_sparse_recall.npz")) as arrays:
        ngcf, dhcf = (make_sample(arrays[model].astype(float), model=model) for model in ("NGCF", "DHCF"))
    expected = [0.0248361, 2.24964e-5, 2.41304e-6, 7.9725, 0.011361, 0.009187, 0.000915]
    assert list_statistics(compare_samples(ngcf, dhcf)) == pytest.approx(expected, rel=1e-4)


@given(SEEDS, st.integers(3, 9))
def test_tests_of_seed_means_and_intervals_match_scipy(seed, seed_count):
    first, second = np.random.default_rng(seed).random((2, seed_count, 6))
    first_means = first.mean(axis=1)
    second_means = second.mean(axis=1)
    sample = make_sample(first)
    for alpha in (0.05, 0.10):
        interval = stats.ttest_1samp(first_means, 0).confidence_interval(1 - alpha)
        assert sample.mean + sample.get_half_width(alpha) == pytest.approx(interval.high)
    unpaired = compare_samples(sample, make_sample(second), use_queries=False)
    assert unpaired.p == pytest.approx(stats.ttest_ind(first_means, second_means, equal_var=False).pvalue)
    paired = compare_samples(make_sample(first, **OWN_SPLITS), make_sample(second, queries_hash="other", **OWN_SPLITS))
    assert paired.p == pytest.approx(stats.ttest_rel(first_means, second_means).pvalue)


@given(SEEDS, st.floats(0.5, 2), st.booleans())
def test_scaling_equals_a_test_against_scaled_values_and_swapping_negates(seed, scale, is_paired):
    first, second = np.random.default_rng(seed).random((2, 4, 9))
    samples = [make_sample(matrix, has_random_split=is_paired) for matrix in (first, second, scale * second)]
    contrast = compare_samples(samples[0], samples[1], scale=scale)
    swapped = compare_samples(samples[2], samples[0])
    assert (contrast.difference, contrast.p) == pytest.approx((-swapped.difference, swapped.p))


def test_pairing_uses_the_common_seeds():
    extra_seed = np.vstack([FIRST, np.zeros(4)])
    contrast = compare_samples(make_sample(extra_seed, **OWN_SPLITS), make_sample(SECOND, **OWN_SPLITS))
    assert list_statistics(contrast) == pytest.approx(PAIRED, rel=2e-5)


def test_samples_without_common_seeds_are_independent():
    second = make_sample(SECOND, model="A")
    second = replace(second, values_by_seed={seed + 3: value for seed, value in second.values_by_seed.items()})
    assert list_statistics(compare_samples(make_sample(FIRST, model="A"), second)) == pytest.approx(UNPAIRED, rel=2e-5)


def test_a_projection_shrinks_only_the_seed_noise():
    projected = compare_samples(make_sample(FIRST), make_sample(SECOND)).project_to_seeds(10)
    assert list_statistics(projected)[:4] == pytest.approx([0.275, 0.0025 * 3 / 10, 0.00423611, 3.2 * 9 / 2])
    # The seeds' means 0.575, 0.65 and 0.725 have a standard deviation of 0.075, and t(0.95, 9) = 1.8331.
    assert make_sample(FIRST).get_half_width(0.10, seed_count=10) == pytest.approx(1.8331 * 0.075 / 10**0.5, rel=1e-4)


@given(st.lists(st.floats(0, 1), min_size=1))
def test_the_correction_matches_scipy(p_values):
    assert adjust_p_values(p_values) == pytest.approx(stats.false_discovery_control(p_values))


def test_two_seeds_give_no_contrast():
    assert compare_samples(make_sample(FIRST[:2]), make_sample(SECOND)) is None


def test_deterministic_samples_are_compared_over_the_queries():
    first, second = np.random.default_rng(0).random((2, 1, 50))
    contrast = compare_samples(make_sample(first, **EXACT), make_sample(second, **EXACT))
    assert contrast.p == pytest.approx(stats.ttest_rel(first[0], second[0]).pvalue)
    assert str(make_sample(first, **EXACT)) == f"{first.mean():.4f}"


def test_without_noise_only_a_real_difference_is_significant():
    constant = make_sample(np.full((3, 1), 0.1))  # Its mean rounds to 0.10000000000000002.
    assert compare_samples(constant, make_sample(np.full((1, 1), 0.1), **EXACT)).p == 1
    assert compare_samples(constant, make_sample(np.full((1, 1), 0.2), **EXACT)).p < 1e-14


@pytest.mark.parametrize("is_split_shared", [False, True])
def test_a_column_of_equal_rows_has_a_win_at_most_five_percent_of_the_time(is_split_shared):
    rng = np.random.default_rng(0)
    table_count = 200
    fields = {"queries": "same", "split_seed": 0} if is_split_shared else {}

    def has_significant_win(effect_size):
        split_noise = rng.normal(0, 0 if is_split_shared else 0.02, 5)
        results = []
        for model in "ABCD":
            model_noise = rng.normal(effect_size if model == "A" else 0, 0.005, 5)
            results += make_fake_results(model, 0.3 + split_noise + model_noise, **fields)
        return bool(build_tables(results)[0].significant_wins)

    false_positive_count = sum(has_significant_win(0) for _ in range(table_count))
    assert stats.binomtest(false_positive_count, table_count, 0.05, alternative="greater").pvalue > 0.05
    assert sum(has_significant_win(0.04) for _ in range(20)) >= 18
