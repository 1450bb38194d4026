"""The migration of records that predate a setting of their model."""

from dataclasses import dataclass, field

from hyperbole.store.records import Record


@dataclass(frozen=True)
class AddedSetting:
    """A setting that a built-in model gained after records of it had been written."""

    model: str
    name: str
    implied_value: str
    """The value that reproduces the model's behaviour in a record without the setting."""
    default_value: str
    ignored_with: dict[str, str] = field(default_factory=dict)
    """The setting has no effect if one of these other settings has the given value."""


ADDED_SETTINGS = (
    AddedSetting("DHCF", "jump_position", "inside", default_value="outside", ignored_with={"convolution": "hgnn"}),
    AddedSetting("HCR", "layer_aggregation", "mean", default_value="mean"),
    AddedSetting("HCR", "fusion", "gate", default_value="gate"),
    AddedSetting("ReCDR", "output_matrix", "learned", default_value="learned"),
    AddedSetting("ReCDR", "edge_aggregation", "mean", default_value="mean"),
)


def _list_added_settings(record: Record) -> list[AddedSetting]:
    """Return the added settings of the record's model. A user's class or a score file has none."""
    if record.key_inputs.get("code") or "settings" not in record.key_inputs:
        return []
    return [setting for setting in ADDED_SETTINGS if setting.model == record.key_inputs.get("model")]


def add_missing_settings(record: Record) -> Record:
    """Return `record` with the implied value of each setting that it predates. Its key is unchanged."""
    stored_settings = record.key_inputs.get("settings", {})
    missing_settings = [setting for setting in _list_added_settings(record) if setting.name not in stored_settings]
    if not missing_settings:
        return record
    implied_values = {setting.name: setting.implied_value for setting in missing_settings}
    key_inputs = record.key_inputs | {"settings": stored_settings | implied_values}
    return record.model_copy(update={"key_inputs": key_inputs, "migrated_settings": list(implied_values)})


def describe_migrated_settings(record: Record) -> list[str]:
    """Return a table note for each migrated setting whose value computes something other than the default."""
    notes = []
    for setting in _list_added_settings(record):
        if setting.name not in record.migrated_settings or setting.implied_value == setting.default_value:
            continue
        if any(record.resolved_settings.get(name) == value for name, value in setting.ignored_with.items()):
            continue
        notes.append(
            f'{setting.model} by engine {record.engine} ran with {setting.name} = "{setting.implied_value}". '
            f'The default is now "{setting.default_value}".'
        )
    return notes
