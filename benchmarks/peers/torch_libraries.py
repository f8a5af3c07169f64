"""RecBole's and Cornac's models, with their default settings."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator

import cornac
import numpy as np
import pandas as pd
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.data.interaction import Interaction
from recbole.utils import get_model, get_trainer, init_seed

from benchmarks.peers import Job, Predictor


def _recbole(name: str, job: Job) -> Iterator[Predictor]:
    (job.folder / "job").mkdir(exist_ok=True)
    os.chdir(job.folder)
    sys.argv[1:] = []  # RecBole reads the command line.

    def write(suffix: str, **columns: np.ndarray) -> None:
        table = pd.DataFrame(columns).add_suffix(":token")
        table.to_csv(f"job/job.{suffix}", sep="\t", index=False)

    for part, rows in {
        "train": slice(None),
        "valid": slice(9),
        "test": slice(9),
    }.items():
        write(f"{part}.inter", user_id=job.users[rows], item_id=job.items[rows])
    write("item", item_id=np.arange(job.shape[1]))  # Also those with no interaction.
    if len(job.triples):
        heads, relations, tails = job.triples.T
        write("kg", head_id=heads, relation_id=relations, tail_id=tails)
        write("link", item_id=np.arange(job.shape[1]), entity_id=job.entities)
    settings = {
        "data_path": ".",
        "load_col": None,
        "benchmark_filename": ["train", "valid", "test"],
        "use_gpu": False,
    }
    config = Config(name, "job", config_dict=settings)
    init_seed(0, reproducibility=False)
    dataset = create_dataset(config)
    batches, _, _ = data_preparation(config, dataset)
    model = get_model(name)(config, batches._dataset)
    trainer = get_trainer(config["MODEL_TYPE"], name)(config, model)
    rows = [
        np.array([dataset.field2token_id[field].get(str(n), 0) for n in range(count)])
        for field, count in zip(("user_id", "item_id"), job.shape, strict=True)
    ]

    @torch.no_grad()
    def predict(users: np.ndarray, items: np.ndarray) -> np.ndarray:
        model.eval()
        pairs = {
            "user_id": torch.tensor(rows[0][users]),
            "item_id": torch.tensor(rows[1][items]),
        }
        return model.predict(Interaction(pairs)).numpy()

    for epoch in range(config["epochs"]):
        trainer._train_epoch(batches, epoch)
        yield predict


recbole_neumf = functools.partial(_recbole, "NeuMF")
recbole_dmf = functools.partial(_recbole, "DMF")
recbole_kgcn = functools.partial(_recbole, "KGCN")
recbole_ripplenet = functools.partial(_recbole, "RippleNet")


def cornac_neumf(job: Job) -> Iterator[Predictor]:
    """Cornac's `fit` cannot be paused, so this is a fit of one epoch of its twenty."""
    data = cornac.data.Dataset.from_uir(
        [
            (u, i, 1.0)
            for u, i in zip(job.users.tolist(), job.items.tolist(), strict=True)
        ],
        seed=0,
    )
    model = cornac.models.NeuMF(
        num_epochs=1, backend="pytorch", verbose=False, seed=0
    ).fit(data)
    rows = [
        np.array([known.get(n, 0) for n in range(count)])
        for known, count in zip((data.uid_map, data.iid_map), job.shape, strict=True)
    ]

    @torch.no_grad()
    def predict(users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return (
            model.model(torch.tensor(rows[0][users]), torch.tensor(rows[1][items]))
            .numpy()
            .ravel()
        )

    yield predict
