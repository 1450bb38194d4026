"""The error rates and the power of the comparison test and of the regression check, on simulated results."""

import argparse
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from benchmarks.measurement import print_table
from hyperbole.reports.regression.outcomes import DEFAULT_TOLERANCE
from hyperbole.reports.regression.seed_noise import SeedChanges
from hyperbole.reports.statistics import SIGNIFICANCE_LEVEL, Sample, compare_all_pairs, compare_samples

REPEAT_COUNT = 3000
TABLE_REPEAT_COUNT = 800
QUERY_COUNT = 500
SEED_COUNTS = (3, 5)
HIT_RATE = 0.3
ROW_COUNT = 9


@dataclass(frozen=True)
class Noise:
    """A query is a hit if a standard normal variable is below the quantile of the run's hit rate.

    That variable sums a part that all models share, a part that one model has in every seed, and a part for each run.
    """

    seed_deviations: tuple[float, ...] = (0.02,)
    """The standard deviation of a run's hit rate. The models cycle through the values."""
    model_share: float = 0.0
    """The share of the variance that is one model's persistent advantage on a query."""
    run_share: float = 0.05
    is_skewed: bool = False
    """Whether the first model's seeds have exponential noise, with a tail of bad runs."""
    has_random_split: bool = False


NOISES = {
    "shared split, mostly training": Noise(),
    "shared, training and users": Noise(seed_deviations=(0.015,), model_share=0.1),
    "shared, one noisy model": Noise(seed_deviations=(0.03, 0.003), model_share=0.05),
    "shared, skewed seeds": Noise(model_share=0.05, is_skewed=True),
    "a split for each seed": Noise(model_share=0.05, has_random_split=True),
}


def draw_samples(rng: np.random.Generator, noise: Noise, hit_rates: list[float], seed_count: int) -> list[Sample]:
    """Return one sample for each model. Its expected value over all seeds and users is its entry of `hit_rates`."""
    split_count = seed_count if noise.has_random_split else 1
    shared_part = rng.normal(0, (1 - noise.model_share - noise.run_share) ** 0.5, (split_count, QUERY_COUNT))
    samples = []
    for index, hit_rate in enumerate(hit_rates):
        model_part = rng.normal(0, noise.model_share**0.5, QUERY_COUNT)
        run_part = rng.normal(0, noise.run_share**0.5, (seed_count, QUERY_COUNT))
        is_skewed = noise.is_skewed and index == 0
        seed_noise = 1 - rng.exponential(size=seed_count) if is_skewed else rng.normal(size=seed_count)
        run_rates = hit_rate + noise.seed_deviations[index % len(noise.seed_deviations)] * seed_noise
        hits = (shared_part + model_part + run_part < ndtri(run_rates.clip(0, 1))[:, None]).astype(float)
        values_by_seed = dict(enumerate(hits.mean(axis=1).tolist()))
        samples.append(Sample(values_by_seed, frozenset(), has_random_split=noise.has_random_split, query_values=hits))
    return samples


def measure_false_winners(noise: Noise, seed_count: int, repeat_count: int) -> float:
    """Return how often one of two equal models is significantly better."""
    rng = np.random.default_rng(0)
    pairs = (draw_samples(rng, noise, [HIT_RATE] * 2, seed_count) for _ in range(repeat_count))
    return float(np.mean([compare_samples(*pair).is_significant for pair in pairs]))


def _draw_wins(rng: np.random.Generator, noise: Noise, hit_rates: list[float], seed_count: int) -> set[tuple[int, int]]:
    p_values = compare_all_pairs(draw_samples(rng, noise, hit_rates, seed_count))
    return {pair for pair, p_value in p_values.items() if p_value < SIGNIFICANCE_LEVEL}


def measure_column_errors(noise: Noise, seed_count: int) -> dict[str, float]:
    """Return the error rates of a column of `ROW_COUNT` rows."""
    rng = np.random.default_rng(0)
    equal_rates = [HIT_RATE] * ROW_COUNT
    tied_top_rates = [2 * HIT_RATE] * 2 + [HIT_RATE] * (ROW_COUNT - 2)
    triple_rates = [HIT_RATE + 0.2 * (index // 3) for index in range(ROW_COUNT)]
    outcomes = []
    for _ in range(TABLE_REPEAT_COUNT):
        has_any_win = bool(_draw_wins(rng, noise, equal_rates, seed_count))
        winners = [winner for winner, _ in _draw_wins(rng, noise, tied_top_rates, seed_count)]
        has_star = any(winners.count(winner) == ROW_COUNT - 1 for winner in winners)
        wins = _draw_wins(rng, noise, triple_rates, seed_count)
        false_count = sum(triple_rates[winner] <= triple_rates[loser] for winner, loser in wins)
        outcomes.append((has_any_win, has_star, false_count / max(len(wins), 1), false_count > 0))
    names = [
        "any win, all rows equal",
        "false `*`, two rows tied at the top",
        "false share of wins, three tied triples",
        "any false win there",
    ]
    return dict(zip(names, np.mean(outcomes, axis=0), strict=True))


def measure_check_failures(seed_count: int, drop_in_deviations: float) -> float:
    """Return how often one figure fails the check if its seeds' noise, of 3%, is redrawn and its mean drops."""
    rng = np.random.default_rng(0)
    deviation = 0.03
    failures = []
    for _ in range(REPEAT_COUNT):
        accepted = rng.normal(1, deviation, seed_count)
        current = rng.normal(1 - drop_in_deviations * deviation, deviation, seed_count)
        changes = SeedChanges(accepted.tolist(), current.tolist(), (DEFAULT_TOLERANCE * accepted).tolist())
        failures.append(any(map(changes.is_beyond_noise, range(seed_count))))
    return float(np.mean(failures))


def measure_significance(_: argparse.Namespace) -> None:
    rows = []
    for name, noise in NOISES.items():
        rows.append([name, *(f"{measure_false_winners(noise, count, REPEAT_COUNT):.1%}" for count in SEED_COUNTS)])
    print_table(rows, ["false winners, by noise", *(f"{count} seeds" for count in SEED_COUNTS)])

    shared_noise = NOISES["shared, training and users"]
    columns = {}
    for name, noise in {"shared": shared_noise, "own splits": replace(shared_noise, has_random_split=True)}.items():
        for seed_count in SEED_COUNTS:
            columns[f"{name}, {seed_count} seeds"] = measure_column_errors(noise, seed_count)
    error_names = next(iter(columns.values()))
    rows = [[name, *(f"{rates[name]:.1%}" for rates in columns.values())] for name in error_names]
    print_table(rows, [f"a column of {ROW_COUNT} rows", *columns])

    drops = (0, 1, 2, 3, 5)
    rows = [[count, *(f"{measure_check_failures(count, drop):.0%}" for drop in drops)] for count in (3, 5, 10)]
    print_table(rows, ["seeds", *(f"drop of {drop} sd" if drop else "no drop" for drop in drops)])
