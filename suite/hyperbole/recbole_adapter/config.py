"""RecBole's Config without side effects, and the names of the fields in a batch."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from recbole.config import Config
from recbole.data.transform import construct_transform
from recbole.utils import ModelType

from hyperbole.models.base.general import MEMBERS
from hyperbole.recbole_adapter.patches import repair_models

USER = "user_id"
ITEM = "item_id"
TIME = "timestamp"
LABEL = "label"
NEGATIVE = "neg_item_id"
ITEM_LIST = "item_id_list"
TIME_LIST = "timestamp_list"
LENGTH = "item_length"

_recorded_reads: ContextVar[dict[str, object] | None] = ContextVar("recorded_reads", default=None)


class _IsolatedConfig(Config):
    """Config subclass that ignores `sys.argv`, never evaluates strings and never sets `CUDA_VISIBLE_DEVICES`."""

    final_config_dict: dict[str, object]

    def _load_cmd_line(self) -> dict[str, object]:
        return {}

    def _convert_config_dict(self, config_dict: dict[str, object]) -> dict[str, object]:
        return config_dict

    def _init_device(self) -> None:
        self.final_config_dict.update(single_spec=True, local_rank=0)

    def _set_default_parameters(self) -> None:
        """Accept a class with neither `input_type` nor `loss_type`. The engine infers its batch layout."""
        values = self.final_config_dict
        has_loss_type = "loss_type" in values
        values.setdefault("loss_type", None)
        if values["loss_type"] == "CE" and values["MODEL_TYPE"] == ModelType.SEQUENTIAL:
            values["train_neg_sample_args"] = None
        super()._set_default_parameters()
        if not has_loss_type:
            del values["loss_type"]

    def __getitem__(self, key: str) -> object:
        value = super().__getitem__(key)
        reads = _recorded_reads.get()
        if reads is not None:
            reads[key] = value
        return value

    def __getattr__(self, key: str) -> object:
        super().__getattr__(key)  # Raises AttributeError for an unknown key.
        return self[key]


@contextmanager
def record_config_reads(reads: dict[str, object]) -> Iterator[None]:
    """Within the context, store in `reads` each key that is read from a Config of `make_config`, with its value."""
    token = _recorded_reads.set(reads)
    try:
        yield
    finally:
        _recorded_reads.reset(token)


def make_config(model_class: type, settings: Mapping[str, object], seed: int, device: torch.device) -> Config:
    """Return the Config of `model_class`, with `settings`, `seed` and `device` over RecBole's defaults."""
    repair_models()
    values = {**settings, "seed": seed, "device": device, "alias_of_user_id": [MEMBERS]}
    negative_sampling = {"distribution": "uniform", "sample_num": settings.get("train_negatives", 1)}
    values.setdefault("train_neg_sample_args", negative_sampling)
    # For dataset="ml-100k", RecBole would set data_path to its bundled file, which includes the test rows.
    config = _IsolatedConfig(model=model_class, dataset="hyperbole-split", config_dict=values)
    construct_transform(config)  # Adds the names of the transform's fields, which the model's constructor reads.
    return config
