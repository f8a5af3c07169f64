"""Data to try the package on: a generated shop, and MovieLens from GroupLens."""

from __future__ import annotations

import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pooch

from tfrecs import checks
from tfrecs.data.interactions import Interactions
from tfrecs.data.knowledge import KnowledgeGraph
from tfrecs.data.reading import read
from tfrecs.io.output import replacing

GROUPLENS = "https://files.grouplens.org/datasets/movielens"
_RATINGS_FILES = {
    "ml-latest-small": "ml-latest-small/ratings.csv",
    "ml-100k": "ml-100k/u.data",
    "ml-1m": "ml-1m/ratings.dat",
    "ml-10m": "ml-10M100K/ratings.dat",
    "ml-20m": "ml-20m/ratings.csv",
    "ml-25m": "ml-25m/ratings.csv",
    "ml-32m": "ml-32m/ratings.csv",
}
_HASHES = {
    "ml-latest-small": "sha256:696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436",
    "ml-100k": "sha256:50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229",
    "ml-1m": "sha256:a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20",
    "ml-10m": "md5:ce571fd55effeba0271552578f2648bd",
    "ml-20m": "sha256:96f243c338a8665f6bcc89c53edf6ee39162a846940de6b7c8c48aeada765ff3",
    "ml-25m": "sha256:8b21cfb7eb1706b4ec0aac894368d90acf26ebdfb6aced3ebd4ad5bd1eb9c6aa",
    "ml-32m": "md5:d472be332d4daa821edc399621853b57",
}
_CATEGORIES = (
    "tea",
    "coffee",
    "bike",
    "tent",
    "novel",
    "puzzle",
    "guitar",
    "camera",
    "plant",
    "yarn",
)
_BRANDS = ("alder", "birch", "cedar", "elm", "fir", "hazel")


def synthetic_items(items: int = 300) -> pd.DataFrame:
    """The generated shop's catalogue: item, title, category and brand."""
    numbers = np.arange(checks.positive_int("items", items))
    category = pd.Series(np.take(_CATEGORIES, numbers, mode="wrap"))
    brand = pd.Series(np.take(_BRANDS, numbers // len(_CATEGORIES), mode="wrap"))
    model = pd.Series(numbers + 1).astype(str).str.zfill(3)
    return pd.DataFrame(
        {
            "item": category + "-" + model,
            "title": brand.str.title() + " " + category + " " + model,
            "category": category,
            "brand": brand,
        }
    )


def synthetic_graph(items: int = 300) -> KnowledgeGraph:
    """Joins each generated item to its category and its brand."""
    return KnowledgeGraph.from_items(
        synthetic_items(items), attributes=["category", "brand"], verbose=False
    )


def _shoppers(numbers: np.ndarray) -> pd.Series:
    return "shopper-" + pd.Series(numbers + 1).astype(str).str.zfill(4)


def synthetic(users: int = 600, items: int = 300, seed: int = 0) -> Interactions:
    """Generated purchases with times. No real person or product is in them.

    A shopper favours one brand, and one category that changes halfway through their
    history. Some items are more popular than others.
    """
    rng, catalogue = np.random.default_rng(seed), synthetic_items(items)
    lengths = rng.integers(8, 30, checks.positive_int("users", users))
    owners = np.repeat(np.arange(users), lengths)
    steps = np.arange(len(owners)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    later = (steps >= lengths[owners] // 2).astype(int)
    interests = rng.integers(len(_CATEGORIES), size=(users, 2))[owners, later]
    tastes = interests * len(_BRANDS) + rng.integers(len(_BRANDS), size=users)[owners]
    appeal, chosen = rng.lognormal(0, 0.7, items), np.zeros(len(owners), int)
    for taste in np.unique(tastes):
        category, brand = divmod(taste, len(_BRANDS))
        weights = appeal * np.where(
            catalogue["category"] == _CATEGORIES[category], 40, 1
        )
        weights *= np.where(catalogue["brand"] == _BRANDS[brand], 5, 1)
        rows = tastes == taste
        chosen[rows] = rng.choice(items, rows.sum(), p=weights / weights.sum())
    hours = rng.integers(24 * 180, size=users)[owners] + steps * 24 * 6
    frame = pd.DataFrame(
        {
            "user": _shoppers(owners),
            "item": catalogue["item"].to_numpy()[chosen],
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, "h"),
        }
    )
    return Interactions(frame.drop_duplicates(["user", "item"]))


def synthetic_orders(users: int = 600, items: int = 300, seed: int = 0) -> Interactions:
    """A year of generated orders, with baskets, repeats and seasons. No real person or
    product is in them.

    A shopper has five staples, each of which is in half of their orders. The rest of an
    order is of one brand and one category: their favourite, or the one in season.
    """
    rng, kinds = np.random.default_rng(seed), len(_CATEGORIES)
    checks.positive_int("items", items)
    owners = np.repeat(
        np.arange(users), rng.integers(3, 12, checks.positive_int("users", users))
    )
    hours = rng.integers(24 * 365, size=len(owners))
    favourite, season = rng.integers(kinds, size=users)[owners], hours * 4 // (24 * 365)
    category = np.where(rng.random(len(owners)) < 0.5, favourite, 2 * season + 1)
    # The catalogue's categories take turns, and its brands change after each round.
    first = category + kinds * rng.integers(len(_BRANDS), size=len(owners))
    shelf = np.arange(0, items, kinds * len(_BRANDS)) + first[:, None]
    staples = (rng.random((users, 5)) ** 2 * items).astype(int)[owners]
    offered = np.hstack([staples, shelf % items])
    chances = np.append([0.5] * 5, [min(3 / shelf.shape[1], 0.7)] * shelf.shape[1])
    orders, places = np.nonzero(rng.random(offered.shape) < chances)
    frame = {
        "user": _shoppers(owners[orders]),
        "item": synthetic_items(items)["item"].to_numpy()[offered[orders, places]],
        "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(hours[orders], "h"),
    }
    return Interactions(pd.DataFrame(frame).drop_duplicates())


def movielens(
    name: str = "ml-latest-small",
    *,
    cache: str | os.PathLike[str] | None = None,
    url: str = GROUPLENS,
    progress: bool = True,
) -> Interactions:
    """Downloads a MovieLens set once, checks its hash and reads its ratings.

    The data is by GroupLens (Harper and Konstan, ACM TiiS 2015). The README in the
    archive gives its terms, which forbid commercial use without permission.

    Args:
        name: ml-latest-small, ml-100k, ml-1m, ml-10m, ml-20m, ml-25m or ml-32m.
        cache: The folder for the files; by default the user's cache folder.
        url: The folder that holds the archives, for a mirror.
    """
    checks.one_of("name", name, _RATINGS_FILES)
    folder = Path(pooch.os_cache("tfrecs") if cache is None else cache).expanduser()
    archive, ratings = folder / f"{name}.zip", folder / _RATINGS_FILES[name]
    if not ratings.exists():
        try:
            if not archive.exists():
                with replacing(archive) as partial:
                    download = pooch.HTTPDownloader(progressbar=progress)
                    download(f"{url}/{archive.name}", str(partial), None)
                    kind, expected = _HASHES[name].split(":")
                    if pooch.file_hash(str(partial), kind) != expected:
                        raise OSError(f"its {kind} hash is not the published archive's")
            with (
                replacing(ratings.parent) as partial,
                zipfile.ZipFile(archive) as files,
            ):
                files.extractall(partial.parent)
        except (OSError, zipfile.BadZipFile) as error:
            raise OSError(
                f"Could not get {url}/{archive.name}: {error}. Check the connection, or "
                f"download it yourself to {archive}."
            ) from error
    return read(ratings, verbose=False)
