"""Trains a RecTools model, and writes its lists after each stretch: FOLDER SETTINGS_JSON.

It prints the seconds of training so far. Making the lists is off the clock.
"""

from __future__ import annotations

import itertools
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from lightfm import LightFM
from pytorch_lightning import Trainer
from rectools.dataset import Dataset, IdMap, Interactions, SparseFeatures
from rectools.models import LightFMWrapperModel, SASRecModel
from rectools.models.nn.transformers.ligr import LiGRLayers

_LIGHTFM_EPOCHS = 5
_QUIET = "logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"


def trainer() -> Trainer:
    return Trainer(**dict.fromkeys(_QUIET, False))


def dataset(job: Any, features: Any) -> Dataset:
    rows = pd.DataFrame(
        {"user_id": job["users"], "item_id": job["items"], "weight": 1.0}
    )
    rows["datetime"] = pd.to_datetime(job["times"])
    if features is None:
        return Dataset.construct(rows)
    maps = [IdMap(np.arange(n)) for n in (job["users"].max() + 1, features.shape[0])]
    names = tuple((at, "__is_direct_feature") for at in range(features.shape[1]))
    described = SparseFeatures(scipy.sparse.csr_matrix(features), names)
    return Dataset(*maps, Interactions.from_raw(rows, *maps), item_features=described)


def main(folder: Path, model: str, limit: float, **settings: Any) -> None:
    job, features = np.load(folder / "job.npz"), None
    if model == "LightFM":
        features, epochs = (
            scipy.sparse.load_npz(folder / "features.npz"),
            [_LIGHTFM_EPOCHS],
        )
        made = LightFMWrapperModel(LightFM(**settings), num_threads=os.cpu_count())
    else:
        settings |= (
            {"transformer_layers_type": LiGRLayers} if model == "eSASRec" else {}
        )
        made, epochs = SASRecModel(get_trainer_func=trainer, **settings), [1, 1]
    data, seconds = dataset(job, features), 0.0
    for stretch in itertools.count():
        start = time.perf_counter()
        made.fit_partial(data, *epochs)
        seconds += time.perf_counter() - start
        lists = made.recommend(
            job["asked"],
            data,
            10,
            bool(job["unseen"]),
            job["allowed"] if len(job["allowed"]) else None,
            on_unsupported_targets="ignore",
        )
        lists.to_csv(folder / f"{stretch}.csv", index=False)
        print(seconds, flush=True)
        if seconds > limit:
            return


if __name__ == "__main__":
    main(Path(sys.argv[1]), **json.loads(sys.argv[2]))
