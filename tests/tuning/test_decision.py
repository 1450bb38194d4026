import numpy as np
import pytest

from hyperbole.tuning.decision import Candidate, choose_estimate, select_finalists


def make_candidate(index, *folds):
    """Return a candidate with one target. Each fold maps an epoch to its values. The index 0 is the incumbent."""
    curves = [{epoch: [np.array(values, dtype=float)] for epoch, values in fold.items()} for fold in folds]
    return Candidate(index, index == 0, curves)


@pytest.mark.parametrize(
    ("second_fold", "expected_index"),
    [
        ([1, 0, 0], 1),  # D = [1, 0, 0, 1, 0, 0] has the mean 0.333 and the standard error 0.211.
        ([1, -1, 0], 0),  # D = [1, 0, 0, 1, -1, 0] has the mean 0.167 and the standard error 0.307.
    ],
)
def test_the_winner_needs_a_lead_of_one_standard_error_of_the_paired_differences(second_fold, expected_index):
    base = np.array([1, 5, 9])
    incumbent = make_candidate(0, {1: base}, {1: base})
    challenger = make_candidate(1, {1: np.add(base, [1, 0, 0])}, {1: base + second_fold})
    decision = choose_estimate([incumbent, challenger])
    assert (decision.chosen.trial_index, decision.incumbent.trial_index) == (expected_index, 0)


def test_the_epoch_is_the_best_of_the_averaged_curves():
    candidate = make_candidate(0, {1: [9, 9], 2: [6, 8], 4: [0, 0]}, {1: [0, 0], 2: [6, 8], 4: [9, 9]})
    chosen = choose_estimate([candidate]).chosen
    assert (chosen.epoch, chosen.mean, chosen.standard_error) == (2, 7, pytest.approx(3**-0.5))


def test_equal_values_keep_the_incumbent_at_its_last_epoch():
    candidates = [make_candidate(index, {1: [0, 0], 2: [0, 0]}) for index in range(2)]
    chosen = choose_estimate(candidates).chosen
    assert (chosen.trial_index, chosen.epoch) == (0, 2)


def test_the_finalists_are_the_incumbents_and_the_best_three_others():
    candidates = [make_candidate(index, {1: [value]}) for index, value in enumerate([0, 5, 1, 4, 2, 3])]
    assert [finalist.trial_index for finalist in select_finalists(candidates)] == [0, 1, 3, 5]


def test_a_later_fold_omits_only_the_final_epochs_that_trail_by_three_standard_errors():
    # Against epoch 2, 4 lost hits of 100 are 2.03 standard errors, and 10 are 3.32.
    hit_counts = {1: 0, 2: 20, 4: 16, 8: 10, 16: 5}
    curve = {epoch: np.arange(100) < count for epoch, count in hit_counts.items()}
    assert make_candidate(0, curve).compute_epoch_limit() == 4


def simulate_losses(hit_rates, seed):
    """Return the mean relative loss against trial 0 of the maximum on fold 0, and of the whole rule."""
    rng = np.random.default_rng(seed)
    losses = []
    for _ in range(100):
        hits = rng.random((len(hit_rates), 5, 1000)) < hit_rates[:, None, None]
        candidates = [make_candidate(index, {1: folds[0]}) for index, folds in enumerate(hits)]
        indices = [finalist.trial_index for finalist in select_finalists(candidates)]
        finalists = [make_candidate(index, *({1: fold} for fold in hits[index])) for index in indices]
        choices = [hits[:, 0].mean(axis=1).argmax(), choose_estimate(finalists).chosen.trial_index]
        losses.append(1 - hit_rates[choices] / hit_rates[0])
    return np.mean(losses, axis=0)


def test_where_validation_is_mostly_noise_the_rule_loses_little_against_a_best_incumbent():
    # A fold has 30 hits, so its value deviates by 18%.
    maximum_loss, rule_loss = simulate_losses(np.linspace(0.03, 0.02, 20), seed=0)
    assert maximum_loss > 0.06
    assert rule_loss < 0.02


def test_under_the_same_noise_the_rule_finds_a_trial_that_is_clearly_better():
    hit_rates = np.array([*np.linspace(0.03, 0.02, 19), 0.045])
    _, rule_loss = simulate_losses(hit_rates, seed=0)
    assert rule_loss < -0.4
