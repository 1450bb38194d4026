"""The names of the available models and their properties. This module imports no model and no torch.

The engine's source hash excludes this file. Add each table that can change metrics to `get_registry_entries`.
"""

import re
from enum import StrEnum
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from hyperbole.core.errors import InputError, make_unknown_name_error
from hyperbole.models import MODELS

_NEEDS_CUSTOM_TRAINER = "it needs a model-specific trainer"
_NEEDS_FEATURES = "it needs side information about items or users"
UNSUPPORTED_MODELS = {
    "Pop": "it counts batches and negatives, not users. Use Popularity",
    "GCMC": "it classifies ratings. Use GC-MC, the version for ranking",
    "LDiffRec": "it needs a file of pre-trained item embeddings",
    **dict.fromkeys(["NCL", "RaCT", "RecVAE", "S3Rec"], _NEEDS_CUSTOM_TRAINER),
    **dict.fromkeys(["DIEN", "DIN", "FDSA", "GRU4RecF", "GRU4RecKG", "KSR", "SASRecF"], _NEEDS_FEATURES),
    "FEARec": "it needs every prefix of every history stored in its data set",
}
"""The RecBole models that studies cannot use, with the reason."""
TRAINED_ON_USERS = {"CDAE", "DiffRec", "ENMF", "MacridVAE", "MultiDAE", "MultiVAE"}
"""The RecBole models that train on batches of users, not of rows."""
DETERMINISTIC_MODELS = {"AsymKNN", "EASE", "ItemKNN"}
"""The RecBole models whose scores ignore the seed. A class in `MODELS` declares `is_deterministic = True`."""
LEGACY_CONSTRUCTOR_MODELS = {"DGCF", "DMF", "LightGCN", "NGCF", "SGL", "SpectralCF"}
"""The RecBole models that call `torch.sparse.FloatTensor`, or `torch.LongTensor` on a list of arrays."""
FAULTY_PREDICT_MODELS = {"CORE", "DiffRec", "GRU4RecCPR", "MacridVAE", "MultiDAE", "MultiVAE", "SASRecCPR"}
"""`predict` skips a normalisation (CORE), asserts False (CPR), has the wrong shape (DiffRec in 1.2.0) or warns."""

_FIXED_LOSS_TYPE = {"loss_type": "it implements only its default loss"}
FIXED_SETTINGS = {
    **dict.fromkeys(["CORE", "FPMC", "GRU4RecCPR", "RepeatNet", "SASRecCPR"], _FIXED_LOSS_TYPE),
    "DiffRec": dict.fromkeys(["sampling_noise", "sampling_steps"], "each evaluation batch would draw new noise"),
    "DMF": {"inter_matrix_type": "training rows have no ratings"},
}
"""For each RecBole model, the settings that must keep their default, with the reason."""


class Optimization(StrEnum):
    """A way in which a run can differ from uninterrupted execution in plain torch."""

    OPERATOR_OVERRIDES = "operator_overrides"
    CUDA_GRAPHS = "cuda_graphs"
    CHECKPOINTS = "checkpoints"


VERIFIED_OPTIMIZATIONS: dict[str, tuple[Optimization, ...]] = {
    **dict.fromkeys(["BPR", "LightGCN", "NeuMF", "NGCF", "SASRec"], tuple(Optimization)),
    "GRU4Rec": (Optimization.OPERATOR_OVERRIDES, Optimization.CHECKPOINTS),
    "MultiVAE": (Optimization.CHECKPOINTS,),
}
"""The optimizations of exact built-in classes. A trained model in `MODELS` has all of them unless it is listed here.

The equivalence tests are parametrised over every built-in class that has an optimization.
"""


def get_registry_entries(name: str) -> dict[str, object]:
    """Return the entries of model `name` that can change its metrics, for its run key."""
    return {
        "trained_on_users": name in TRAINED_ON_USERS,
        "deterministic": name in DETERMINISTIC_MODELS,
        "legacy_constructors": name in LEGACY_CONSTRUCTOR_MODELS,
        "faulty_predict": name in FAULTY_PREDICT_MODELS,
        "fixed_settings": sorted(FIXED_SETTINGS.get(name, {})),
        "optimizations": sorted(map(str, VERIFIED_OPTIMIZATIONS[name])) if name in VERIFIED_OPTIMIZATIONS else None,
    }


def get_recbole_directory() -> Path:
    """Return the directory of the installed `recbole` package, without importing it."""
    return Path(str(distribution("recbole").locate_file("recbole")))


@cache
def list_recbole_models() -> dict[str, str]:
    """Return the module name of each general and sequential RecBole model, by class name."""
    module_names = {}
    for family in ("general_recommender", "sequential_recommender"):
        family_directory = get_recbole_directory() / "model" / family
        for path in sorted(family_directory.glob("[a-z]*.py")):
            for name in re.findall(rf"^class ({path.stem})\(", path.read_text("utf-8"), re.I | re.M):
                module_names[name] = f"recbole.model.{family}.{path.stem}"
    return module_names


def validate_model_name(name: str) -> None:
    """Raise `InputError` if `name` is unknown or in `UNSUPPORTED_MODELS`."""
    if name in UNSUPPORTED_MODELS:
        raise InputError(f"RecBole's {name} cannot be used: {UNSUPPORTED_MODELS[name]}.")
    supported_names = {*MODELS, *list_recbole_models()} - set(UNSUPPORTED_MODELS)
    if name not in supported_names:
        raise make_unknown_name_error("model", name, supported_names)
