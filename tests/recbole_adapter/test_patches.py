import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.trainer import Trainer
from recbole.utils import init_seed

import hyperbole
from hyperbole import models
from hyperbole.commands.check_model import make_synthetic_interactions
from hyperbole.recbole_adapter.model_traits import get_model_class

RECBOLE_SETTINGS = {
    "data_path": "./",
    "load_col": None,
    "epochs": 15,
    "learning_rate": 0.01,
    "train_batch_size": 256,
    "gpu_id": "",
    "eval_args": {"split": {"LS": "valid_and_test"}, "order": "TO"},
    "eval_batch_size": 10**5,
    "n_walks": 1,
}


def write_atomic_file(suffix, columns):
    pd.DataFrame(columns).to_csv(f"synthetic/synthetic.{suffix}", sep="\t", index=False)


def write_atomic_files(task):
    interactions = make_synthetic_interactions(task)
    ids = interactions.ids
    rows = interactions.rows
    Path("synthetic").mkdir()
    write_atomic_file("inter", {"user_id:token": rows.user, "item_id:token": rows.item, "timestamp:float": rows.time})
    write_atomic_file("item", {"item_id:token": range(1, len(ids.items)), "domain:token": ids.item_domain[1:]})
    if task == "groups":
        members = pd.Series(ids.members.item).astype(str).groupby(ids.members.user).agg(" ".join)
        members = members.reindex(range(2, len(ids.users)))  # User 1 has no line.
        columns = {"user_id:token": members.index, "members:token_seq": members, "age:float": members.str.len()}
        write_atomic_file("user", columns)


def build_with_recbole(model_class, **settings):
    """Return the Config, the model and the three data loaders that RecBole's pipeline builds."""
    hyperbole.repair_recbole()
    write_atomic_files(model_class.tasks[0])
    config = Config(model=model_class, dataset="synthetic", config_dict=RECBOLE_SETTINGS | settings)
    init_seed(0, True)
    loaders = data_preparation(config, create_dataset(config))
    return config, model_class(config, loaders[0]._dataset), loaders


def test_importing_sequential_models_leaves_anomaly_detection_disabled():
    script = (
        "import hyperbole, torch; hyperbole.repair_recbole(); import recbole.model.sequential_recommender; "
        "print(torch.is_anomaly_enabled())"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split()[-1] == b"False"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", models.MODELS)
def test_builtin_models_learn_with_the_config_dataset_and_trainer_of_recbole(name, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    model_class = get_model_class(name)
    is_group_model = model_class.tasks[0] == "groups"
    settings = {"alias_of_user_id": ["members"]} if is_group_model else {}
    config, model, (train_loader, valid_loader, test_loader) = build_with_recbole(model_class, **settings)
    trainer = Trainer(config, model)
    trainer.fit(train_loader, valid_loader, verbose=False)
    # Popularity cannot learn clusters of equal size.
    min_hit_rate = 0.01 if name == "Popularity" else 0.5
    assert trainer.evaluate(test_loader)["hit@10"] > min_hit_rate
    if is_group_model:
        dataset = train_loader._dataset
        member_ids = model.members[dataset.token2id("user_id", "121")]
        assert dataset.id2token("user_id", member_ids).tolist() == ["1", "61"]
        assert model.is_group.sum() == 60
        assert dataset.user_feat["age"].isfinite().all()


@pytest.mark.filterwarnings("ignore")
def test_members_without_alias_of_user_id_raise_value_error(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(ValueError, match="alias_of_user_id"):
        build_with_recbole(models.HCR)
