"""Expand a selection into jobs. All validation happens here, before any training."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hyperbole.core.errors import InputError
from hyperbole.engine.config import ModelSpec
from hyperbole.models import FEATURED
from hyperbole.planning.job import Job
from hyperbole.planning.key_inputs import ModelKeyInputs, RunKeyInputs
from hyperbole.planning.memory_limits import check_entry_count
from hyperbole.planning.model_source import hash_model_source
from hyperbole.planning.model_specs import ModelLoader, make_model_spec
from hyperbole.planning.validation import validate_model_for_dataset, validate_setting_reads
from hyperbole.protocols.audit import audit_split
from hyperbole.recbole_adapter.model_traits import ModelTraits, get_model_traits
from hyperbole.store.records import Run
from hyperbole.studies.datasets import Dataset, load_datasets
from hyperbole.studies.external_scores import load_external_scores, resolve_scores_path
from hyperbole.studies.run_keys import get_environment
from hyperbole.studies.schema import MAX_RUNS, Variant
from hyperbole.studies.selection import Selection
from hyperbole.studies.staleness import declare_run


def _format_mode(spec: ModelSpec, traits: ModelTraits, task: str) -> str:
    """Return `Run.mode`: the training setting that adapts a general model to `task`, if one applies."""
    if task == "general" or task in traits.tasks:
        return ""
    mode = spec.training.groups if task == "groups" else spec.training.domains
    return f"{task}={mode}"


class Planner:
    """Validates a selection, and builds its jobs.

    Args:
        selection: The data sets, models and seeds to run.
        device: The device type, which is part of each run's key.

    Raises:
        InputError: A model or a setting is invalid, or the selection has more than `MAX_RUNS` runs.
    """

    def __init__(self, selection: Selection, device: str) -> None:
        if not selection.models:
            raise InputError(f"{selection.study.name} needs at least one model, as in [models.Popularity].")
        self.selection = selection
        self.device = device
        self.model_loaders = {
            name: ModelLoader.from_reference(name, entry.class_, selection.study.base_directory)
            for name, entry in selection.models.items()
            if entry.scores is None
        }
        self._model_specs: dict[tuple[str, str], ModelSpec] = {}
        self._dataset_notes: dict[Dataset, list[str]] = {}
        self._split_hashes_by_score_file: dict[tuple[Path, str], str] = {}
        self._validate_variants()

    def _validate_variants(self) -> None:
        """Validate the run count and every variant's settings, without loading any data."""
        run_count = 0
        for dataset_entry in self.selection.datasets:
            for model_name, model_entry in self.selection.models.items():
                variants = list(model_entry.expand_variants(dataset_entry.name))
                run_count += len(variants) * len(self.selection.seeds)
                if run_count > MAX_RUNS:
                    raise InputError(f"the study has more than {MAX_RUNS:,} runs, which is the limit.")
                if len({variant.name for variant in variants}) < len(variants):
                    raise InputError(f"models.{model_name}: a named variant has the name of a swept one.")
                if model_name in self.model_loaders:
                    for variant in variants:
                        self.get_model_spec(model_name, variant)

    def get_model_spec(self, model_name: str, variant: Variant) -> ModelSpec:
        """Return the validated spec of a variant. Variants with equal settings share one."""
        cache_key = (model_name, repr(variant.settings))
        if cache_key not in self._model_specs:
            model_class = self.model_loaders[model_name].load_class()
            study_training = self.selection.study.content.training
            spec = make_model_spec(model_class, study_training, variant.settings, f"models.{model_name}")
            self._model_specs[cache_key] = spec
        return self._model_specs[cache_key]

    def hash_model_source(self, model_name: str, variant: Variant) -> str:
        """Return the value of `model_source` in the key inputs of a variant's runs."""
        spec = self.get_model_spec(model_name, variant)
        model_class: type = spec.model
        return hash_model_source(model_class, uses_mf_pretraining=spec.training.mf_epochs > 0)

    def iterate_datasets(self) -> Iterator[Dataset]:
        """Load each data set, and validate every model against it."""
        first_seed = self.selection.seeds[0]
        for dataset in load_datasets(self.selection):
            for model_name in self.model_loaders:
                variants = self.selection.models[model_name].expand_variants(dataset.name)
                specs = [self.get_model_spec(model_name, variant) for variant in variants]
                for spec in specs:
                    validate_model_for_dataset(model_name, spec, dataset)
                    check_entry_count(model_name, spec, dataset.name, dataset.get_split(first_seed).ids)
                validate_setting_reads(model_name, specs, dataset, first_seed)
            yield dataset

    def plan_jobs(self) -> list[Job]:
        """Return all jobs, ordered by data set, seed, model and variant."""
        jobs = []
        for dataset in self.iterate_datasets():
            for seed in self.selection.seeds:
                for model_name, entry in self.selection.models.items():
                    for variant in entry.expand_variants(dataset.name):
                        jobs.append(self.plan_job(dataset, seed, model_name, variant))
        return jobs

    def plan_job(self, dataset: Dataset, seed: int, model_name: str, variant: Variant) -> Job:
        """Return the job of one run."""
        split = dataset.get_split(seed)
        key_inputs = RunKeyInputs(
            environment=get_environment(),
            data_hash=dataset.data.fingerprint,
            model=model_name,
            metrics=[str(metric) for metric in self.selection.metrics],
            device=self.device,
            split_hash=f"{split.validation.fingerprint}-{split.test.fingerprint}",
            seed=seed,
        )
        if model_name in self.model_loaders:
            return self._plan_model_job(dataset, seed, variant, key_inputs)
        return self._plan_external_job(dataset, seed, variant, key_inputs)

    def _plan_model_job(self, dataset: Dataset, seed: int, variant: Variant, key_inputs: RunKeyInputs) -> Job:
        model_name = key_inputs.model
        loader = self.model_loaders[model_name]
        spec = self.get_model_spec(model_name, variant)
        traits = get_model_traits(spec.model)
        source_hash = self.hash_model_source(model_name, variant)
        model_inputs = ModelKeyInputs(loader.fingerprint, source_hash, spec.settings, spec.training)
        key_inputs = replace(key_inputs, model_inputs=model_inputs)
        if self.selection.models[model_name].class_ is None and not traits.is_stochastic:
            key_inputs = replace(key_inputs, seed=None, split_hash=dataset.get_split(seed).test.fingerprint)
        select_on = self.selection.study.content.select_on or "sampled"
        validation_queries = dataset.get_split(seed).validation.queries
        overrides_sampled = select_on == "all" and any(queries.negatives is not None for queries in validation_queries)
        if overrides_sampled and spec.training.stopping_step:
            key_inputs = replace(key_inputs, select_on=select_on)

        task = dataset.data.ids.task
        mode = _format_mode(spec, traits, task)
        if task == "general" and traits.is_sequential:
            task = "sequential"
        return Job(
            run=self._build_run(dataset, seed, variant, key_inputs, task, mode),
            key_inputs=key_inputs.to_dict(),
            dataset=dataset,
            source=loader,
            metrics=self.selection.metrics,
            study_directory=self.selection.study.base_directory,
            settings=spec.settings,
            training=spec.training,
            select_on=select_on,
        )

    def _plan_external_job(self, dataset: Dataset, seed: int, variant: Variant, key_inputs: RunKeyInputs) -> Job:
        study = self.selection.study
        entry = self.selection.models[key_inputs.model]
        path = resolve_scores_path(study, entry, dataset, seed)
        split_hash = dataset.get_split(seed).test.fingerprint
        first_split_hash = self._split_hashes_by_score_file.setdefault((path, dataset.name), split_hash)
        if split_hash != first_split_hash:
            raise InputError(
                f"models.{key_inputs.model}: {path.name} would be scored against several splits of {dataset.name}. "
                "Put {seed} and {protocol} in `scores`, or set split_seed."
            )
        scores = load_external_scores(study, entry, dataset, seed)
        key_inputs = replace(key_inputs, scores_hash=scores.fingerprint)
        return Job(
            run=self._build_run(dataset, seed, variant, key_inputs, dataset.data.ids.task, score_notes=scores.notes),
            key_inputs=key_inputs.to_dict(),
            dataset=dataset,
            source=scores.matrices,
            metrics=self.selection.metrics,
            study_directory=study.base_directory,
        )

    def _build_run(
        self,
        dataset: Dataset,
        seed: int,
        variant: Variant,
        key_inputs: RunKeyInputs,
        task: str,
        mode: str = "",
        score_notes: Sequence[str] = (),
    ) -> Run:
        study = self.selection.study
        model_name = key_inputs.model
        entry = self.selection.models[model_name]
        is_external = entry.scores is not None
        notes = [*self._get_dataset_notes(dataset), *score_notes]
        split = dataset.get_split(seed)
        return Run(
            dataset=dataset.name,
            protocol=dataset.protocol.label,
            track=self.selection.get_track(dataset.in_study, model_name, variant.name),
            model=model_name,
            variant=variant.name,
            seed=seed,
            split_seed=dataset.split_seed,
            key=key_inputs.compute_key(),
            config_hash=key_inputs.compute_config_hash(),
            baseline=model_name not in FEATURED and entry.class_ is None and not is_external,
            external=is_external,
            task=task,
            data_hash=dataset.data.fingerprint,
            split_hash=split.test.fingerprint,
            targets=[target.name for target in split.ids.targets],
            candidates=list(split.test.queries[0].candidates),
            metrics=study.content.metrics,
            swept=variant.swept_settings,
            notes=notes,
            mode=mode,
            study=study.name,
            declaration=declare_run(study, dataset.name, dataset.in_study, model_name, variant),
        )

    def _get_dataset_notes(self, dataset: Dataset) -> list[str]:
        """Return the serious audit findings and the notes of the first seed's split."""
        if dataset not in self._dataset_notes:
            split = dataset.get_split(self.selection.seeds[0])
            notes = []
            for finding in audit_split(split, thorough=False):
                if finding.serious:
                    prefix = f"Audit of {finding.target}" if len(split.ids.targets) > 1 else "Audit"
                    notes.append(f"{prefix}: {finding}.")
            self._dataset_notes[dataset] = [*notes, *split.notes]
        return self._dataset_notes[dataset]
