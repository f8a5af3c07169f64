"""A comparison as one HTML file."""

from __future__ import annotations

import base64
import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
import pandas as pd

from tfrecs.data.corpus import Corpus
from tfrecs.data.ids import id_text
from tfrecs.data.items import ItemTable
from tfrecs.io.output import replacing

if TYPE_CHECKING:
    from tfrecs.evaluation.comparison import Comparison

_SAMPLE_USERS, _SHOWN_ITEMS, _GROUPS = 4, 5, 5


def _titles_by_id(titles: Any, corpus: Corpus) -> dict[str, str]:
    if titles is None:
        return dict(zip(corpus.item_ids.texts, corpus.titles, strict=True))
    if not isinstance(titles, Mapping | pd.Series):
        titles = ItemTable.of(titles).titles()
    return {id_text(item): id_text(title) for item, title in titles.items()}


def _chart(
    lines: Mapping[str, pd.Series], names: list[str], x_label: str, y_label: str
) -> str:
    """The lines as an image address. In an image, no label can act as markup."""
    from matplotlib.figure import Figure

    figure = Figure((5.2, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, line in lines.items():
        axes.plot(
            line.index,
            line.to_numpy(),
            "o-",
            markersize=3,
            label=name,
            color=f"C{names.index(name)}",
        )
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    if lines:
        legend = figure.legend(
            loc="outside lower center", ncols=3, frameon=False, fontsize="small"
        )
        for label in legend.get_texts():
            label.set_parse_math(False)
    figure.savefig(image := io.BytesIO(), format="svg")
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def _by_size(values: np.ndarray, sizes: np.ndarray) -> pd.Series:
    """Mean values in up to five equally full groups of sizes."""
    edges = np.unique(
        np.quantile(sizes, np.arange(1, _GROUPS) / _GROUPS, method="lower")
    )
    groups = pd.DataFrame({"value": values, "size": sizes}).groupby(
        np.searchsorted(edges, sizes)
    )
    spans = groups["size"].agg(["min", "max"]).itertuples(index=False)
    return (
        groups["value"]
        .mean()
        .set_axis([f"{a}" if a == b else f"{a}-{b}" for a, b in spans])
    )


def _charts(comparison: Comparison) -> dict[str, str]:
    train, k, names = comparison.train, comparison.k, list(comparison.table.index)
    lengths = np.append(train._histories.lengths, 0)
    counts = np.append(train._histories.column_lengths, 0)
    by_length, by_popularity = {}, {}
    for name in names:
        users, pairs = (
            comparison.results[name].per_user,
            comparison.results[name].per_pair,
        )
        by_length[name] = _by_size(
            users[f"ndcg@{k}"].to_numpy(), lengths[train._user_ids.rows(users.index)]
        )
        by_popularity[name] = _by_size(
            (pairs["rank"] <= k).to_numpy(), counts[train._item_ids.rows(pairs["item"])]
        )

    def curves(key: str) -> dict[str, pd.Series]:
        found = {
            name: logs[key] for name, logs in comparison.curves.items() if key in logs
        }
        return {name: pd.Series(v, np.arange(len(v)) + 1) for name, v in found.items()}

    return {
        "Quality by history length": _chart(
            by_length, names, "Items in the user's history", f"NDCG@{k}"
        ),
        "Quality by item popularity": _chart(
            by_popularity,
            names,
            "Training users of the held-out item",
            f"Found in the top {k}",
        ),
        "Learning curves: training": _chart(curves("loss"), names, "Epoch", "Loss"),
        "Learning curves: validation": _chart(curves("val_auc"), names, "Epoch", "AUC"),
    }


def _samples(
    comparison: Comparison, name: str, titles: dict[str, str]
) -> list[dict[str, Any]]:
    model, pairs = comparison.models[name], comparison.results[name].per_pair

    def shown(items: Any) -> list[str]:
        return [
            titles.get(id_text(item)) or id_text(item)
            for item in list(items)[:_SHOWN_ITEMS]
        ]

    users = pairs["user"].drop_duplicates()
    users = users[comparison.train._user_ids.rows(users) >= 0]
    return [
        {
            "user": id_text(user),
            "history": shown(comparison.models["Popularity"].history_of(user)[::-1]),
            "held": shown(pairs["item"][pairs["user"] == user]),
            "recommended": shown(
                model.recommend(
                    [user], _SHOWN_ITEMS, exclude_seen=comparison.exclude_seen
                )["item"]
            ),
        }
        for user in users.sample(min(_SAMPLE_USERS, len(users)), random_state=0)
    ]


def write(comparison: Comparison, path: str | os.PathLike[str], titles: Any) -> Path:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("tfrecs.evaluation", "."), autoescape=True
    )
    best = comparison.table.index[0]
    page = pages.get_template("report.html").render(
        comparison=comparison,
        charts=_charts(comparison),
        best=best,
        samples=_samples(
            comparison,
            best,
            _titles_by_id(titles, comparison.models["Popularity"].corpus),
        ),
    )
    with replacing(path) as partial:
        partial.write_text(page, "utf-8", errors="backslashreplace")
    return Path(path).expanduser()
