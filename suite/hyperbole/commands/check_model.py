"""The contract test that every model must pass, on small synthetic data."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from hyperbole.core.typing import Array
from hyperbole.data.interactions import Ids, Interactions, Rows, Target, prepend_padding_id
from hyperbole.engine.config import ModelSpec
from hyperbole.engine.evaluation.evaluator import Evaluator
from hyperbole.engine.evaluation.scorers import Fields, ModelScorer
from hyperbole.engine.experiment import build_trainer
from hyperbole.planning.model_specs import ModelLoader, make_model_spec
from hyperbole.protocols.definitions import LeaveOneOut
from hyperbole.protocols.metric_spec import Metric
from hyperbole.protocols.queries import Split
from hyperbole.protocols.splitting import make_split
from hyperbole.recbole_adapter.model_traits import get_model_traits

_CLUSTER_COUNT = 6
_ITEMS_PER_CLUSTER = 12
_ROWS_PER_USER = 9
_CLUSTERED_ITEM_COUNT = _CLUSTER_COUNT * _ITEMS_PER_CLUSTER
_UNUSED_ITEM_COUNT = 72
_USER_COUNT = 120
_GROUP_COUNT = 60
_TRAINING_SETTINGS = {"epochs": 30, "learning_rate": 0.01, "train_batch_size": 256}
# The metric and its minimum value. A random ranking reaches 0.07 and 0.53 respectively, and the optimum is 1.
_PERSONALIZED_THRESHOLD = (Metric("hit", 10), 0.6)
_UNPERSONALIZED_THRESHOLD = (Metric("hit", _CLUSTERED_ITEM_COUNT), 0.95)


class ContractError(AssertionError):
    """A model violates the contract."""

    @classmethod
    def from_spec(cls, spec: ModelSpec, violation: str) -> "ContractError":
        return cls(f"{spec.model.__name__}: {violation}.")


def _make_id_array(size: int) -> Array:
    """Return the padding id, followed by the ids "1" to `size - 1`."""
    return prepend_padding_id(np.arange(1, size).astype(str).astype(object))


def make_synthetic_interactions(task: str) -> Interactions:
    """Return data in which each user has 9 of the 12 items of one of 6 clusters. Half of all items are unused.

    Args:
        task: ``groups`` adds groups of two users from one cluster, and ``domains`` adds a second item domain.
    """
    rng = np.random.default_rng(0)
    item_count = _CLUSTERED_ITEM_COUNT + _UNUSED_ITEM_COUNT
    users = range(1, _USER_COUNT + 1)
    items = range(1, item_count + 1)
    targets = [Target("user", users, items)]
    members = None
    if task == "groups":
        groups = np.arange(_USER_COUNT + 1, _USER_COUNT + _GROUP_COUNT + 1)
        targets.insert(0, Target("group", range(groups[0], groups[-1] + 1), items))
        member_pairs = np.column_stack([groups - _USER_COUNT, groups - _GROUP_COUNT])
        members = Rows(np.repeat(groups, 2), member_pairs.ravel())
    if task == "domains":
        targets = [Target("a", users, items), Target("b", users, range(item_count + 1, 2 * item_count + 1))]

    pair_list = []
    for target in targets:
        for user in target.users:
            cluster_start = target.items.start + user % _CLUSTER_COUNT * _ITEMS_PER_CLUSTER
            offsets = rng.choice(_ITEMS_PER_CLUSTER, _ROWS_PER_USER, replace=False)
            pair_list += [(user, cluster_start + offset) for offset in offsets]
    pairs = np.array(pair_list)
    times = rng.permutation(len(pairs)).astype(np.float64)
    user_ids = _make_id_array(max(target.users.stop for target in targets))
    item_ids = _make_id_array(targets[-1].items.stop)
    return Interactions(Ids(user_ids, item_ids, tuple(targets), members), Rows(pairs[:, 0], pairs[:, 1], times))


def _fit_scorer(spec: ModelSpec, split: Split, seed: int, device: torch.device) -> ModelScorer:
    trainer, _ = build_trainer(spec, split.ids, split.test, seed, device)
    trainer.fit_model(spec.training.epochs)
    return trainer.scorer


def _get_query_fields(split: Split, scorer: ModelScorer) -> Fields:
    """Return the model inputs for the first target's test queries, which fit in one chunk."""
    _, query_fields = next(Evaluator(split.test.queries[0], scorer).iterate_chunks())
    return query_fields


def _replace_test_items(data: Interactions, split: Split) -> Interactions:
    """Return `data` with an unused item in each test row of `split`."""
    test_pairs = np.concatenate([queries.relevant.pairs for queries in split.test.queries])
    is_test_row = np.isin(data.rows.pairs, test_pairs)
    items = data.rows.item + is_test_row * _UNUSED_ITEM_COUNT
    return replace(data, rows=replace(data.rows, item=items))


def _are_scores_close(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Compare two score matrices, without the column of the padding item."""
    first = first[:, 1:].double()
    second = second[:, 1:].double()
    return torch.allclose(first, second, rtol=1e-3, atol=1e-4 * float(first.abs().max()))


@torch.no_grad()
def _check_scoring_consistency(spec: ModelSpec, split: Split, scorer: ModelScorer, device: torch.device) -> None:
    """Require equal scores for a query in any batch, and from both scoring methods."""
    query_fields = _get_query_fields(split, scorer)
    sample_indices = [5, 2]
    expected_scores = scorer.score_all_items(query_fields)[sample_indices]
    sample_fields = {name: values[sample_indices] for name, values in query_fields.items()}
    if not _are_scores_close(expected_scores, scorer.score_all_items(sample_fields)):
        raise ContractError.from_spec(spec, "its scores depend on the batch, or are random")
    all_items = torch.arange(scorer.n_items, device=device).expand(len(sample_indices), -1)
    if not _are_scores_close(expected_scores, scorer.score_pairs(sample_fields, all_items)):
        raise ContractError.from_spec(spec, "predict disagrees with full_sort_predict")


def _check_accuracy(spec: ModelSpec, split: Split, scorer: ModelScorer, is_personalized: bool) -> None:
    metric, minimum = _PERSONALIZED_THRESHOLD if is_personalized else _UNPERSONALIZED_THRESHOLD
    for queries in split.test.queries:
        (evaluation,) = Evaluator(queries, scorer).compute_metrics([metric], ["all"])
        value = evaluation.values[metric].mean()
        if not value >= minimum:  # NaN fails too.
            violation = f"it does not learn the synthetic clusters: {metric} is {value:.2f}, below {minimum}"
            raise ContractError.from_spec(spec, violation)


def _check_reproducibility(
    spec: ModelSpec, data: Interactions, split: Split, is_personalized: bool, device: torch.device
) -> None:
    """Require that the scores depend on the seed and the training rows, and on nothing else."""
    short_spec = replace(spec, training=spec.training.model_copy(update={"epochs": 2}))

    def compute_scores(split: Split, seed: int) -> torch.Tensor:
        scorer = _fit_scorer(short_spec, split, seed, device)
        with torch.no_grad():
            return scorer.score_all_items(_get_query_fields(split, scorer))

    # The order of a GPU's reductions is not deterministic, so only a CPU is bitwise reproducible.
    are_equal = torch.equal if device.type == "cpu" else _are_scores_close
    reference_scores = compute_scores(split, seed=1)
    if not are_equal(reference_scores, compute_scores(split, seed=1)):
        raise ContractError.from_spec(spec, "the same seed gives different scores")
    should_depend_on_seed = is_personalized and get_model_traits(spec.model).is_stochastic
    if should_depend_on_seed and are_equal(reference_scores, compute_scores(split, seed=2)):
        raise ContractError.from_spec(spec, "another seed gives the same scores")
    modified_split = make_split(_replace_test_items(data, split), LeaveOneOut(), 0)
    if not are_equal(reference_scores, compute_scores(modified_split, seed=1)):
        raise ContractError.from_spec(spec, "changing test rows changes its scores")


def check_model(model: str | type, settings: Mapping[str, object], is_personalized: bool, device: torch.device) -> None:
    """Train `model` on synthetic data, and raise `ContractError` at the first violation.

    `hyperbole.check_model` documents the arguments.
    """
    if isinstance(model, str) and ":" not in model:
        loader = ModelLoader.from_reference(model, None, Path.cwd())
    else:
        loader = ModelLoader.from_reference("", model, Path.cwd())
    spec = make_model_spec(loader.load_class(), _TRAINING_SETTINGS, {"mf_epochs": 0, **settings}, "check_model")
    data = make_synthetic_interactions(get_model_traits(spec.model).tasks[0])
    split = make_split(data, LeaveOneOut(), 0)
    scorer = _fit_scorer(spec, split, 0, device)
    _check_scoring_consistency(spec, split, scorer, device)
    _check_accuracy(spec, split, scorer, is_personalized)
    _check_reproducibility(spec, data, split, is_personalized, device)
