import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from hyperbole.reports.claims.rules import Verdict, combine_verdicts, compare_with_rival, judge_order, judge_value
from hyperbole.reports.statistics import Sample


def make_sample(mean, deviation=0.001):
    """Return three independent seeds with exactly this mean and standard deviation."""
    values = [mean - deviation, mean, mean + deviation]
    return Sample(dict(enumerate(values)), frozenset(), has_random_split=False)


def judge_against(sample, rivals, gain=None):
    return judge_order([compare_with_rival(sample, label, rival, gain) for label, rival in rivals.items()])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.floats(0.85, 1.15), st.floats(0.001, 0.03))
def test_a_value_verdict_equals_two_one_sided_t_tests(mean, deviation):
    sample = make_sample(mean, deviation)

    def is_significant(bound, alternative):
        return stats.ttest_1samp(list(sample.values_by_seed.values()), bound, alternative=alternative).pvalue < 0.05

    expected = ("inconclusive", None)
    if is_significant(0.95, "greater") and is_significant(1.05, "less"):
        expected = ("reproduced", None)
    elif is_significant(0.95, "less"):
        expected = ("not reproduced", "lower")
    elif is_significant(1.05, "greater"):
        expected = ("not reproduced", "higher")
    judgement = judge_value(1.0, sample)
    assert (judgement.verdict, judgement.deviation) == expected


@pytest.mark.parametrize(
    ("gain", "expected"),
    [(9.0, ("not reproduced", "smaller gain")), (0.78, ("reproduced", None)), (0.1, ("reproduced", None))],
)
def test_a_gain_is_judged_by_its_size(gain, expected):
    judgement = judge_against(make_sample(0.171), {"B": make_sample(0.1)}, gain)
    assert (judgement.verdict, judgement.deviation) == expected


def test_only_a_narrow_interval_against_one_rival_is_equivalent():
    sample = make_sample(0.5)
    assert judge_against(sample, {"B": make_sample(0.5005)}).verdict == "equivalent"
    assert judge_against(sample, {"B": make_sample(0.5005, 0.01)}).verdict == "inconclusive"
    assert judge_against(sample, {"B": make_sample(0.5005), "C": make_sample(0.5005)}).verdict == "inconclusive"
    test = compare_with_rival(sample, "B", make_sample(0.5005), None)
    assert judge_order([test], allows_equivalence=False).verdict == "inconclusive"


def test_a_loss_is_corrected_for_the_rival_count():
    sample, rival = make_sample(0.1, 0.01), make_sample(0.125, 0.01)
    assert 0.025 < stats.ttest_ind_from_stats(0.1, 0.01, 3, 0.125, 0.01, 3, equal_var=False).pvalue < 0.05
    assert judge_against(sample, {"B": rival}).verdict == "not reproduced"
    assert judge_against(sample, {"B": rival, "C": make_sample(0.01)}).verdict == "inconclusive"


@pytest.mark.parametrize("difference", [0.02, 0.012, 0.008, 0.005, 0.003])
def test_the_seed_estimate_is_the_first_count_that_a_welch_test_decides(difference):
    counts = np.array([5, 10, 20, 40])
    p_values = stats.ttest_ind_from_stats(0.1 + difference, 0.01, counts, 0.1, 0.01, counts, equal_var=False).pvalue
    deciding_counts = counts[p_values < 0.05]
    expected = f"about {deciding_counts[0]} seeds would decide" if deciding_counts.size else "40 seeds would not"
    assert expected in judge_against(make_sample(0.1 + difference, 0.01), {"B": make_sample(0.1, 0.01)}).reason


def test_an_inconclusive_value_has_a_seed_estimate():
    # The half-widths for 5 and 10 seeds are 0.0191 and 0.0116, and the edge of the band is 0.015 away.
    assert "about 10 seeds" in judge_value(1.0, make_sample(1.035, 0.02)).reason


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        (["reproduced", "reproduced"], "reproduced"),
        (["reproduced", "not reproduced", "inconclusive"], "depends on reading"),
        (["reproduced", "equivalent"], "depends on reading"),
        (["reproduced", "inconclusive"], "inconclusive"),
        (["not reproduced", "inconclusive"], "inconclusive"),
        (["not reproduced", "equivalent"], "not reproduced"),
        (["not run", "not reproduced"], "not reproduced"),
        (["not run", "not run"], "not run"),
    ],
)
def test_verdicts_combine_across_readings(verdicts, expected):
    assert combine_verdicts(list(map(Verdict, verdicts))) == expected
