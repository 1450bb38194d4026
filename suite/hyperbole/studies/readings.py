"""The study that produces a model's rows under one reading of a paper."""

from dataclasses import replace

from hyperbole.core.errors import InputError
from hyperbole.reports.claims.schema import Reading
from hyperbole.studies.schema import Study


def apply_reading(study: Study, reading: Reading) -> Study:
    """Return the study `STUDY-READING`: the rows of the reading's model alone, on the track of `study`.

    The reading's settings override the model's own, and its sweeps and variants override the reading's.

    Raises:
        InputError: `study` has no row that the reading applies to.
    """
    entry = study.models.get(reading.model)
    if entry is None or entry.scores is not None:
        raise InputError(f"the reading {reading.name} is of {reading.model}, which {study.name} does not train.")
    variants = entry.expand_variants(dataset_name="")
    variant_names = [variant.name for variant in variants if not reading.is_ignored_by(variant.settings)]
    if not variant_names:
        raise InputError(f"the reading {reading.name} has no effect on any row of {study.name}.")
    changes = {
        "settings": entry.settings | reading.settings,
        "on": {dataset: settings | reading.settings for dataset, settings in entry.on.items()},
        "selected_variants": variant_names,
    }
    models = {reading.model: entry.model_copy(update=changes)}
    return replace(study, name=reading.format_study_name(study.name), models=models)
