"""The study that a claim names: which stored runs match it, and which rows it can produce."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

from hyperbole.core.errors import InputError
from hyperbole.data.catalogue import load_catalogue
from hyperbole.data.sources import Source
from hyperbole.protocols.definitions import Ratio
from hyperbole.reports.claims.schema import EvaluationContext, Reading
from hyperbole.store.queries import Result
from hyperbole.store.records import Run, format_model_label
from hyperbole.studies.dataset_entry import DatasetEntry, filter_by_name
from hyperbole.studies.datasets import Dataset, load_dataset
from hyperbole.studies.external_scores import load_external_scores
from hyperbole.studies.run_keys import get_environment
from hyperbole.studies.schema import Study, list_builtin_studies, load_study
from hyperbole.studies.selection import make_selection
from hyperbole.studies.staleness import is_current

ModelSourceHasher = Callable[[Study, Run], str]
"""Returns the `model_source` that a stored run would have if it were planned now."""


def _is_catalogue_source(source: Source) -> bool:
    if source.domains is not None:
        return all(_is_catalogue_source(Source.from_config(domain)) for domain in source.domains)
    if source.train is not None or source.groups is not None:
        return False
    location = source.name if source.path is None else source.path
    return isinstance(location, str) and location in load_catalogue()


class StudyState:
    """Implements `ClaimStudy` from the present study file and data.

    Args:
        reference: A built-in name or a path, as `hyperbole run` takes it.
        results: The stored runs of every study.
        may_download: Whether to load catalogue data that has no runs yet, to get its targets and candidates.
        reading: If set, the state is that of the study that runs this reading.
    """

    def __init__(
        self, reference: str, results: Sequence[Result], may_download: bool, reading: Reading | None = None
    ) -> None:
        self.reference = reference
        self.results = results
        self.may_download = may_download
        self.reading = reading
        self._reading_states: dict[str, StudyState] = {}
        self._datasets: dict[DatasetEntry, Dataset] = {}
        self._split_hashes: dict[tuple[Dataset, int], str] = {}
        self._is_current_cache: dict[Result, bool] = {}

    @cached_property
    def study(self) -> Study:
        """The study, validated as `hyperbole run` validates it without flags."""
        return make_selection(load_study(self.reference), reading=self.reading).study

    def get_reading_state(self, reading: Reading) -> "StudyState":
        """Return the state of the study that runs the model of `reading` with its settings."""
        key = reading.model_dump_json()
        if key not in self._reading_states:
            self._reading_states[key] = StudyState(self.reference, self.results, self.may_download, reading)
        return self._reading_states[key]

    def depends_on_reading(self, label: str, reading: Reading) -> bool:
        """Return whether the study of `reading` has the row `label`."""
        try:
            return label in self.get_reading_state(reading).get_model_flags()
        except InputError:  # The reading applies to no row, or `find_mismatch` reports the error.
            return False

    def matches_reading(self, result: Result, reading: Reading) -> bool:
        """Return whether the record has the settings of `reading`, except those that its sweep or variant sets."""
        try:
            entry = self.study.models.get(result.run.model)
        except InputError:  # `find_mismatch` reports it.
            return False
        variant_settings = {} if entry is None else entry.variants.get(result.run.variant, {})
        return reading.matches_record(result.record, [*result.run.swept, *variant_settings])

    def serves_reading(self, context: EvaluationContext, label: str, reading: Reading) -> bool:
        """Return whether a current run of the row `label` has the settings of `reading`."""
        results = self._list_current_results(context)
        return any(result.run.label == label and self.matches_reading(result, reading) for result in results)

    def _find_entry(self, dataset_name: str, protocol_label: str) -> DatasetEntry | None:
        entries = filter_by_name(self.study.datasets, dataset_name)
        return next((entry for entry in entries if protocol_label in entry.list_protocol_labels()), None)

    def _load_dataset(self, entry: DatasetEntry) -> Dataset:
        if entry not in self._datasets:
            self._datasets[entry] = load_dataset(entry, self.study)
        return self._datasets[entry]

    def _has_same_data(self, run: Run) -> bool:
        """Return whether the data set still gives the rows and the split of `run`."""
        entry = self._find_entry(run.dataset, run.protocol)
        if entry is None:  # Only a flag named the data set.
            return run.dataset in load_catalogue()
        # Catalogue files are pinned by checksum, so an unchanged entry implies unchanged data.
        is_entry_unchanged = run.declaration is not None or self.reference in list_builtin_studies()
        if _is_catalogue_source(entry.source) and is_entry_unchanged:
            return True
        dataset = self._load_dataset(entry)
        if run.data_hash != dataset.data.fingerprint or run.protocol != dataset.protocol.label:
            return False
        # `data_hash` ignores the order of the rows and the listed negatives, and `split_hash` does not.
        if (dataset, run.seed) not in self._split_hashes:
            self._split_hashes[dataset, run.seed] = dataset.get_split(run.seed).test.fingerprint
        return run.split_hash == self._split_hashes[dataset, run.seed]

    def _has_same_scores(self, result: Result) -> bool:
        """Return whether an external model's file still has the scores that the run evaluated."""
        run = result.run
        if not run.external or result.record is None:
            return True
        entry = self._find_entry(run.dataset, run.protocol)
        if entry is None:
            return False
        scores = load_external_scores(self.study, self.study.models[run.model], self._load_dataset(entry), run.seed)
        return result.record.key_inputs.get("scores") == scores.fingerprint

    def is_current(self, result: Result) -> bool:
        """Return whether the run matches the study's settings, data, user code and score files."""
        if result not in self._is_current_cache:
            try:
                is_declared = is_current(result, self.study)
                matches = is_declared and self._has_same_data(result.run) and self._has_same_scores(result)
            except InputError:  # `find_mismatch` reports it.
                matches = False
            self._is_current_cache[result] = matches
        return self._is_current_cache[result]

    def _list_current_results(self, context: EvaluationContext) -> list[Result]:
        expected = (self.study.name, context.dataset, context.protocol)
        return [
            result
            for result in self.results
            if (result.study, result.run.dataset, result.run.protocol) == expected and self.is_current(result)
        ]

    def get_model_flags(self) -> dict[str, str]:
        """Return, for each row's label, the value of `--models` that selects only that row."""
        flags = {}
        for model, entry in self.study.models.items():
            for variant in entry.list_variant_names():
                flags[format_model_label(model, variant)] = f"{model}:{variant}"
        return flags

    def get_dataset_flag(self, context: EvaluationContext) -> str:
        """Return the value of `--datasets` that selects only the data set and protocol of `context`."""
        entry = self._find_entry(context.dataset, context.protocol)
        if entry is None or entry.protocol is None:
            return context.dataset
        return f"{context.dataset}:{context.protocol}"

    def _require_listed(self, kind: str, name: str, valid_names: Sequence[str]) -> None:
        if name not in valid_names:
            options = ", ".join(dict.fromkeys(valid_names))
            raise InputError(f"the study {self.study.name} has no {kind} {name}, only {options}.")

    def _require_queries(self, context: EvaluationContext, entry: DatasetEntry) -> None:
        """Validate the target and the candidates of `context`, which depend on the data."""
        results = self._list_current_results(context)
        if results:
            targets = results[0].run.targets
            candidates = results[0].run.candidates
        elif self.may_download or not _is_catalogue_source(entry.source):
            dataset = self._load_dataset(entry)
            self._require_listed("protocol", context.protocol, [dataset.protocol.label])
            split = dataset.get_split(self.study.content.seeds[0])
            targets = [target.name for target in split.ids.targets]
            candidates = list(split.test.queries[0].candidates)
        else:
            targets = [context.target]
            candidates = ["all"] if isinstance(entry.protocol, Ratio) else [context.candidates]
        self._require_listed("target", context.target, targets)
        self._require_listed("candidates", context.candidates, candidates)

    def _require_row(self, context: EvaluationContext, label: str) -> None:
        self._require_listed("metric", context.metric, [str(metric) for metric in self.study.metrics])
        self._require_listed("data set", context.dataset, [entry.name for entry in self.study.datasets])
        protocol_labels = []
        for dataset_entry in filter_by_name(self.study.datasets, context.dataset):
            protocol_labels += dataset_entry.list_protocol_labels()
        self._require_listed("protocol", context.protocol, protocol_labels)
        self._require_listed("model", label, list(self.get_model_flags()))
        entry = self._find_entry(context.dataset, context.protocol)
        assert entry is not None
        self._require_queries(context, entry)

    def find_mismatch(self, context: EvaluationContext, label: str) -> str | None:
        """Return why the study cannot produce the row `label` in `context`, or None if it can."""
        try:
            self._require_row(context, label)
        except InputError as error:
            return str(error)
        return None

    def _is_reusable(self, result: Result, hash_model_source: ModelSourceHasher) -> bool:
        """Return whether the run has the present engine, libraries and model source."""
        assert result.record is not None
        key_inputs = result.record.key_inputs
        if any(key_inputs.get(key) != value for key, value in get_environment().items()):
            return False
        if result.run.external:
            return True
        return "model_source" in key_inputs and key_inputs["model_source"] == hash_model_source(self.study, result.run)

    def needs_run(self, context: EvaluationContext, label: str, hash_model_source: ModelSourceHasher) -> bool:
        """Return whether the row has no current run, or lacks seeds that can be added without retraining the others.

        Args:
            context: The data set and protocol of the row.
            label: The row's label.
            hash_model_source: Called only for a row of the present engine that lacks seeds, since it imports torch.
        """
        current_results = self._list_current_results(context)
        results = [result for result in current_results if result.run.label == label and result.finished]
        if not results:
            return True
        seeds_by_config: dict[str, set[int]] = defaultdict(set)
        for result in results:
            seeds_by_config[result.run.config_hash].add(result.run.seed)
        if any(seeds.issuperset(self.study.content.seeds) for seeds in seeds_by_config.values()):
            return False
        return any(self._is_reusable(result, hash_model_source) for result in results)
