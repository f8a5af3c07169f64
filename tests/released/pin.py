"""Saves small models and a model directory with the installed release, and their answers.

    python -m tests.released.pin tests/released/format_N

Existing fixtures are not rewritten: they must stay as their release wrote them.
"""

import json
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

import tfrecs
from tests.released.custom_layers import Distance, Squashed
from tfrecs import cli, layers
from tfrecs.names import MODELS

ITEM_COUNT = 20
ORDER_ITEM_COUNT = 120
FILTERS = {"where": {"brand": ["alder", "birch"]}, "without": {"in_stock": False}}
USER_TABLE_ONLY_ID = "shopper-9999"


def make_item_table(item_count):
    """Return an item table with a column of each type."""
    table = tfrecs.datasets.synthetic_items(item_count)
    indices = np.arange(item_count)
    return table.assign(
        in_stock=indices % 4 > 0,
        price=1.5 + indices,
        sizes=np.take(["s|m", "m|l", "l"], indices, mode="wrap"),
        launched=pd.date_range("2023-01-01", periods=item_count).astype(str),
        embedding=np.random.default_rng(0).normal(size=(item_count, 3)).tolist(),
    )


def make_user_table(user_ids):
    user_ids = [*user_ids, USER_TABLE_ONLY_ID]
    indices = np.arange(len(user_ids))
    regions = np.take(["north", "south"], indices, mode="wrap")
    return pd.DataFrame({"user": user_ids, "region": regions, "age": 20 + indices % 7})


def build_model(name, data, **options):
    graph = [tfrecs.datasets.synthetic_graph(ITEM_COUNT + 2)] if name == "KNI" else []
    return data, getattr(tfrecs, name)(data, *graph, **options)


def generate_family_models(data):
    """Yield the fixture name, the training data and the untrained model of each class."""
    for name in MODELS:
        size = {} if name == "Popularity" else {"width": 4}
        yield name, *build_model(name, data, **size)
        if name in ("Popularity", "SeqCFNet"):
            continue
        if name in ("MLP", "CFNetML", "CFNet"):
            size["units"] = [8, 4]
        yield f"{name}_paper", *build_model(name, data, preset="paper", **size)


def generate_option_models(data):
    frame = data.to_frame()
    indices = np.arange(len(frame))
    frame = frame.assign(
        user=frame["user"].str[-4:].astype(int), rating=indices % 5 + 1
    )
    labelled = tfrecs.Interactions(frame.assign(label=indices % 7 > 0))
    options = {"item_tower": "both", "entries": "rating", "item_bias": True}
    yield "DMF_ratings", *build_model("DMF", labelled, width=4, **options)
    options = {"encoder": "gat", "hops": 2, "attention": "tanh"}
    yield "KNI_labels", *build_model("KNI", labelled, width=4, **options)
    filtered = tfrecs.Interactions(frame).filter(min_rating=3)
    yield "MF_min_rating", *build_model("MF", filtered, width=4)
    _, compiled = build_model("GMF", data, width=4)
    compiled.compile("adam")
    yield "GMF_compiled", data, compiled
    pretrained = {}
    for name in ("GMF", "MLP"):
        _, model = build_model(name, data, width=4)
        model.fit(data, epochs=3, verbose=0)
        pretrained[name.lower()] = model
    yield "NeuMF_pretrained", *build_model("NeuMF", data, **pretrained)
    branch = layers.Branch(layers.HistoryTower(4), Squashed(4), Distance())
    yield "custom_layers", data, tfrecs.Recommender(data, branch)


def generate_table_models(data):
    items = make_item_table(ITEM_COUNT + 2)
    users = make_user_table(data.users)
    for name in ("MF", "CFNet", "KNI"):
        options = {"width": 4, "items": items, "users": users}
        yield f"{name}_tables", *build_model(name, data, **options)


def generate_term_models():
    orders = tfrecs.datasets.synthetic_orders(users=60, items=ORDER_ITEM_COUNT)
    frame = orders.to_frame()
    weighted = tfrecs.Interactions(
        frame.assign(weight=np.arange(len(frame)) % 3 + 1), weight="weight"
    )
    tables = {
        "items": make_item_table(ORDER_ITEM_COUNT + 2),
        "users": make_user_table(orders.users),
    }
    variants = {
        "terms": (orders, {}),
        "no_repeats": (orders, {"repeats": False}),
        "no_sales": (weighted, {"sales": False}),
        "tables": (orders, tables),
    }
    for suffix, (data, options) in variants.items():
        _, model = build_model("SeqCFNet", data, width=4, **options)
        assert all(term.on for term in model.head.terms)
        yield f"SeqCFNet_{suffix}", data, model
    branch = layers.Branch(layers.IdTower(4), layers.IdTower(4), layers.Dot())
    terms = [layers.Repeats(), layers.Sales()]
    yield "custom_terms", orders, tfrecs.Recommender(orders, branch, terms=terms)


def get_scores(frame):
    scores = frame["score"].astype(float).round(6)
    return dict(zip(frame["item"], scores, strict=True))


def compute_answers(model, user, names=None):
    """Return the model's answer to each kind of request, or only to those in `names`."""
    history = model.history_of(user)
    requests = {
        "for_user": {"users": user},
        "for_history": {"history": history[:3]},
        "for_unseen": {"users": user, "exclude_seen": True},
        "for_basket": {"basket": history[:2]},
        "for_fresh_event": {"users": user, "history": history[:1]},
        "fallback": {"history": []},
    }
    answers = {"user": user, "history": history}
    answers["similar"] = get_scores(model.similar_items(history[0], 3))
    if "item" in model.corpus.tables:
        cold_items = model.corpus.item_ids.values[-2:]
        requests["filtered"] = {"users": user, **FILTERS}
        requests["cold_items"] = {"users": user, "allow": cold_items}
        requests["cold_user"] = {"users": USER_TABLE_ONLY_ID}
        titled = model.recommend(user, 3, titles=True, **FILTERS)
        answers["titles"] = titled["title"].tolist()
    for name, request in requests.items():
        if names is None or name in names:
            answers[name] = get_scores(model.recommend(k=3, **request))
    return answers


def save_models(output_directory):
    index_path = output_directory / "answers.json"
    answers = json.loads(index_path.read_text()) if index_path.exists() else {}
    data = tfrecs.datasets.synthetic(users=12, items=ITEM_COUNT)
    for name, train, model in (
        *generate_family_models(data),
        *generate_option_models(data),
        *generate_table_models(data),
        *generate_term_models(),
    ):
        if name not in answers:
            # The paper presets need many steps before their scores differ.
            epochs = 300 if name.endswith("_paper") else 6
            model.fit(train, epochs=epochs, verbose=0)
            model.save(output_directory / f"{name}.keras")
            answers[name] = compute_answers(model, train.users.tolist()[0])
    lines = (f"{json.dumps(name)}: {json.dumps(answers[name])}" for name in answers)
    index_path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def make_rated_log():
    """Return the log of the model directory. Its first 80% trains, the rest updates."""
    frame = tfrecs.datasets.synthetic(users=40, items=ORDER_ITEM_COUNT).to_frame()
    frame = frame.assign(rating=np.arange(len(frame)) % 5 + 1)
    return frame.sort_values("time", kind="stable", ignore_index=True)


def save_model_directory(output_directory):
    """Run `tfrecs train`, then `tfrecs update` with a feed and a stock file."""
    destination = output_directory / "trained"
    if destination.exists():
        return
    log = make_rated_log()
    train_row_count = len(log) * 4 // 5
    items = make_item_table(ORDER_ITEM_COUNT)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        log[:train_row_count].to_csv("log.csv", index=False)
        log[train_row_count:].to_csv("feed.csv", index=False)
        items[["item", "title", "brand"]].to_csv("items.csv", index=False)
        items[["item", "in_stock"]].to_csv("stock.csv", index=False)
        for command in (
            "train log.csv --model cfnet --set width=4 --items items.csv --out trained",
            "update trained feed.csv --items stock.csv --force",
        ):
            assert cli.main([*command.split(), "--min-rating", "2"]) == 0
        for name in ("models.config", "commands.txt"):
            path = Path("trained", name)
            path.write_text(path.read_text().replace(scratch, "/srv/shop"))
        shutil.copytree("trained", destination, symlinks=True)
    answer = tfrecs.serving.Export(destination).ask(user="shopper-0001", k=3)
    (output_directory / "trained_answer.json").write_text(json.dumps(answer) + "\n")


if __name__ == "__main__":
    fixture_directory = Path(sys.argv[1]).resolve()
    fixture_directory.mkdir(exist_ok=True)
    save_models(fixture_directory)
    save_model_directory(fixture_directory)
