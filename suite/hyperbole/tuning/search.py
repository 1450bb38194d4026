"""Hyperparameter searches on validation rows, with the same procedure for every model.

Each fit is a stored run, and the sampler is seeded. A restarted search therefore replays its finished fits from
the store, and continues exactly as an uninterrupted one.
"""

from collections.abc import Generator, Sequence
from dataclasses import replace

import optuna

from hyperbole.core.errors import InputError
from hyperbole.core.hashing import hash_settings
from hyperbole.planning.job import Job
from hyperbole.planning.planner import Planner
from hyperbole.planning.validation import validate_model_for_dataset, validate_setting_reads
from hyperbole.recbole_adapter.model_traits import get_model_traits
from hyperbole.store.queries import Result
from hyperbole.studies.datasets import Dataset
from hyperbole.studies.schema import Table, Variant
from hyperbole.tuning.decision import FINALIST_COUNT, Candidate, Decision, choose_estimate, select_finalists
from hyperbole.tuning.incumbents import list_incumbents
from hyperbole.tuning.search_space import (
    SearchSpace,
    get_builtin_space,
    list_extreme_values,
    parse_space,
    suggest_settings,
)
from hyperbole.tuning.trials import Trial, compute_pruning_thresholds, read_curve

_STARTUP_TRIAL_COUNT = 5
"""The number of random samples before TPE begins, and of finished trials before pruning begins."""

type JobBatches[Value] = Generator[list[Job], list[Result], Value]
"""Yields jobs that may run concurrently, and receives their results in the same order."""


def _get_epoch_settings(epoch: int) -> Table:
    """Return the settings that train for exactly `epoch` epochs. The epoch 0 stands for a model without training."""
    return {"epochs": epoch, "stopping_step": 0} if epoch else {}


class Search:
    """The search of one model on one data set.

    Args:
        planner: Builds the jobs.
        folds: The data set once for each validation fold.
        model_name: The key of the model's table.
        space: The values to sample.
        incumbents: The named overrides of the study's settings to try first.
    """

    def __init__(
        self,
        planner: Planner,
        folds: Sequence[Dataset],
        model_name: str,
        space: SearchSpace,
        incumbents: Sequence[Variant],
    ) -> None:
        self.planner = planner
        self.folds = folds
        self.dataset = folds[0]
        self.model_name = model_name
        self.base_settings = planner.selection.models[model_name].get_base_settings(self.dataset.name)
        self.space = space
        self.trials: list[Trial] = []
        self.decision: Decision | None = None
        """None until the search has finished, and if every trial failed."""
        self._incumbents = incumbents
        self._trials_by_key: dict[str, Trial] = {}
        """The first trial of each distinct configuration."""

    @property
    def failed(self) -> bool:
        """Whether every trial failed."""
        return self.decision is None

    @property
    def chosen_settings(self) -> Table:
        """The chosen overrides of the study's settings, with the epoch count."""
        assert self.decision is not None
        chosen = self.decision.chosen
        return self.trials[chosen.trial_index].settings | _get_epoch_settings(chosen.epoch)

    def estimate_job_count(self, trial_count: int) -> int:
        """Return an upper bound of the number of jobs of `iterate_batches`, for the progress display."""
        trial_count = max(trial_count, len(self._incumbents))
        return trial_count + (len(self.folds) - 1) * min(trial_count, len(self._incumbents) + FINALIST_COUNT)

    def iterate_batches(self, trial_count: int) -> JobBatches[None]:
        """Run the incumbents, sample up to `trial_count` trials, confirm the finalists, and set `decision`."""
        yield from self._run_incumbents()
        if self.space:
            yield from self._run_sampled_trials(trial_count)
        candidates = [trial.build_candidate() for trial in self._trials_by_key.values() if trial.result.finished]
        finalists = select_finalists(candidates)
        for fold in range(1, len(self.folds)):
            finalists = yield from self._confirm_finalists(finalists, fold)
        for finalist in finalists:
            self.trials[finalist.trial_index].confirmed = finalist.find_best_estimate()
        if finalists:
            self.decision = choose_estimate(finalists)

    def _plan_job(self, name: str, overrides: Table, fold: int = 0) -> Job:
        # Neither of the last two settings applies to a trial. Fixed values give equal fits equal keys.
        settings = self.base_settings | overrides | {"stopping_step": 0, "eval_step": 1}
        variant = Variant(f"{name}, fold {fold}" if fold else name, settings)
        seed = self.planner.selection.seeds[0] + fold
        job = self.planner.plan_job(self.folds[fold], seed, self.model_name, variant)
        run = job.run.model_copy(update={"key": hash_settings([job.run.key, "trial", job.select_on])})
        return replace(job, run=run, is_trial=True)

    def _add_trial(self, key: str, settings: Table, incumbent_name: str, result: Result) -> Trial:
        trial = Trial(len(self.trials), settings, incumbent_name, result)
        self.trials.append(trial)
        self._trials_by_key.setdefault(key, trial)
        return trial

    def _run_incumbents(self) -> JobBatches[None]:
        jobs: dict[str, Job] = {}
        incumbents: dict[str, Variant] = {}
        for incumbent in self._incumbents:
            job = self._plan_job(f"trial {len(jobs) + 1}", incumbent.settings)
            jobs.setdefault(job.run.key, job)
            incumbents.setdefault(job.run.key, incumbent)
        results = yield list(jobs.values())
        for (key, incumbent), result in zip(incumbents.items(), results, strict=True):
            self._add_trial(key, incumbent.settings, incumbent.name, result)

    def _run_sampled_trials(self, trial_count: int) -> JobBatches[None]:
        """Run one trial at a time, so that the samples do not depend on the number of workers."""
        # The defaults of these options differ between Optuna's versions.
        sampler = optuna.samplers.TPESampler(
            seed=(self.dataset.split_seed or 0) % 2**32,
            n_startup_trials=_STARTUP_TRIAL_COUNT,
            n_ei_candidates=24,
            multivariate=True,
            group=False,
            constant_liar=False,
        )
        optuna_study = optuna.create_study(direction="maximize", sampler=sampler)
        while len(self.trials) < trial_count:
            optuna_trial = optuna_study.ask()
            settings = suggest_settings(optuna_trial, self.space)
            job = self._plan_job(f"trial {len(self.trials) + 1}", settings)
            if job.run.key in self._trials_by_key:
                result = self._trials_by_key[job.run.key].result
            else:
                (result,) = yield [self._enable_pruning(job)]
            trial = self._add_trial(job.run.key, settings, "", result)
            optuna_study.tell(optuna_trial, trial.objective)

    def _enable_pruning(self, job: Job) -> Job:
        records = [trial.record for trial in self._trials_by_key.values() if trial.result.finished]
        if len(records) < _STARTUP_TRIAL_COUNT:
            return job
        thresholds = compute_pruning_thresholds(records)
        run = job.run.model_copy(update={"key": hash_settings([job.run.key, thresholds])})
        return replace(job, run=run, pruning_thresholds=thresholds)

    def _confirm_finalists(self, finalists: Sequence[Candidate], fold: int) -> JobBatches[list[Candidate]]:
        """Return `finalists` with their curves on `fold` added, except those whose fit failed."""
        jobs = []
        for finalist in finalists:
            trial = self.trials[finalist.trial_index]
            overrides = trial.settings | _get_epoch_settings(finalist.compute_epoch_limit())
            jobs.append(self._plan_job(f"trial {trial.index + 1}", overrides, fold))
        results = yield jobs
        confirmed_finalists = []
        for finalist, result in zip(finalists, results, strict=True):
            assert result.record is not None
            if result.finished:
                confirmed_finalists.append(replace(finalist, curves=[*finalist.curves, read_curve(result)]))
            else:
                self.trials[finalist.trial_index].confirmation_error = f"fold {fold}: {result.record.error}"
        return confirmed_finalists


def _make_search(planner: Planner, folds: Sequence[Dataset], model_name: str) -> Search | None:
    """Validate a model's search space and `starts`, and return its search, or None if it has neither."""
    entry = planner.selection.models[model_name]
    traits = get_model_traits(planner.model_loaders[model_name].load_class())
    if entry.search is None:
        space = get_builtin_space(model_name, traits.requires_training)
    else:
        space = parse_space(entry.search, f"models.{model_name}.search")
    if not space and not entry.starts:
        return None

    dataset = folds[0]
    base_settings = entry.get_base_settings(dataset.name)
    incumbents = list_incumbents(planner, model_name, base_settings, space)
    overrides = list(entry.starts)
    for name, distribution in space.items():
        overrides += [{name: value} for value in list_extreme_values(distribution)]
    specs = [planner.get_model_spec(model_name, Variant("", base_settings | override)) for override in overrides]
    for spec in specs:
        validate_model_for_dataset(model_name, spec, dataset)
    validate_setting_reads(model_name, specs, dataset, planner.selection.seeds[0])
    return Search(planner, folds, model_name, space, incumbents)


def make_searches(planner: Planner) -> list[Search]:
    """Return a search for each data set and each model with a search space or `starts`.

    Raises:
        InputError: A search space or a start is invalid, or a data set name has several protocols.
    """
    searches: list[Search] = []
    for dataset in planner.iterate_datasets():
        if any(search.dataset.name == dataset.name for search in searches):
            raise InputError(
                f"{dataset.name} has several protocols. To tune each, give each its own `name` beside `path`."
            )
        folds = dataset.list_validation_folds(planner.selection.seeds[0])
        for model_name in planner.model_loaders:
            search = _make_search(planner, folds, model_name)
            if search is not None:
                searches.append(search)
    return searches
