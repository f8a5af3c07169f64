"""The commands that run from cron: `train`, `update` and `rollback`."""

import functools
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrecs
from tests.conftest import ITEMS
from tests.released import pin
from tfrecs.cli import REFUSED, main
from tfrecs.serving import publishing, versions
from tfrecs.serving.locking import lock_directory
from tfrecs.serving.retraining.pending_feeds import list_pending_feeds

pytestmark = pytest.mark.xdist_group("retraining")
SCRATCH = tempfile.TemporaryDirectory()
RELEASED = Path(__file__).parent / "released"
ORDERS = tfrecs.datasets.synthetic_orders(users=400, items=ITEMS).to_frame()
ORDERS = ORDERS.sort_values("time", kind="stable", ignore_index=True)
LOG = ORDERS[ORDERS["time"] < "2024-11-01"]
FEED = ORDERS[len(LOG) - 300 : len(LOG) + 1000]
PRODUCTS = tfrecs.datasets.synthetic_items(ITEMS)
STOCK = PRODUCTS[["item"]].assign(in_stock=PRODUCTS.index % 3 > 0)
IN_STOCK = set(STOCK["item"][STOCK["in_stock"]])
SHOP = Path("shop")
FAST = "--model popularity --split none"


def write_files(**frames):
    for name, frame in frames.items():
        frame.to_csv(f"{name}.csv", index=False)


@functools.cache
def get_trained_directory():
    with chdir(SCRATCH.name):
        write_files(log=LOG, feed=FEED, orders=ORDERS, products=PRODUCTS, stock=STOCK)
        command = (
            "train log.csv --model mf --set width=16 --items products.csv --out shop"
        )
        assert main(command.split()) == 0
    return Path(SCRATCH.name)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command in a copy of the trained directory, and returns its JSON results."""
    shutil.copytree(
        get_trained_directory(), tmp_path, symlinks=True, dirs_exist_ok=True
    )
    monkeypatch.chdir(tmp_path)

    def run_command(line, expected_status=0):
        capsys.readouterr()
        status = main([*shlex.split(line.removeprefix("tfrecs ")), "--json"])
        output = capsys.readouterr()
        assert status == expected_status, output.err
        return json.loads(output.out) | {"log": output.err}

    return run_command


@pytest.fixture
def without_graph(monkeypatch):
    """Publishes versions with a model and a description, but no graph, to save time."""

    class EmptyArchive:
        def write_out(self, path, verbose):
            Path(path).mkdir()
            Path(path, "saved_model.pb").touch()

    monkeypatch.setattr(publishing, "_archive", lambda endpoints: EmptyArchive())
    monkeypatch.setattr(publishing.verification, "verify", lambda *arguments: None)


def get_version_numbers(directory=SHOP):
    return list(versions.versions(directory))


def load_live_model(directory=SHOP):
    return tfrecs.load(versions.model_file(versions.version_folder(directory)))


def count_events(directory=SHOP):
    return len(load_live_model(directory).corpus.events)


def get_available_items(directory=SHOP):
    model = load_live_model(directory)
    return set(model.recommend(history=[], k=1000, without={"in_stock": False}).item)


def shuffle_items(frame):
    return frame.assign(item=np.random.default_rng(0).permutation(frame["item"]))


def test_cron_recipe_keeps_rows_options_and_stock(run):
    def query_available_items():
        return set(
            run("query shop --user nobody -k 999 --without in_stock=false")["items"]
        )

    assert (
        "unknown column"
        in run("query shop --user a --without in_stock=false", 1)["error"]
    )
    results = run("update shop feed.csv --items stock.csv")
    assert results["passed"] and results["new_rows"] == 1000
    assert "not clearly worse" in results["verdict"]
    assert not run("update shop feed.csv")["published"]
    assert count_events() == len(LOG) + 1000

    results = run("train orders.csv --items products.csv --out shop")
    assert results["version"] == 3 and count_events() == len(ORDERS)
    assert query_available_items() == IN_STOCK
    assert results["against_baseline"]["name"] == "Buy it again"
    assert results["against_baseline"]["outcome"] == "loses to"
    assert "Epoch 2" in results["log"]

    results = run("rollback shop --to 1 --keep 2")
    assert (results["version"], results["restores"], results["removed"]) == (
        4,
        1,
        [1, 2],
    )
    assert query_available_items() == IN_STOCK and count_events() == len(LOG)
    report = run("inspect shop")
    assert report["state"]["build"]["model_options"] == {"width": 16}
    assert report["state"]["reading"]["time"] == "time"
    assert report["state"]["item_attributes"]["columns"]["in_stock"] == "flag"
    assert [version["restores"] for version in report["versions"]] == [None, 1]
    assert not report["pending_feeds"]


def test_rollback_steps_back_and_can_restore_attributes(run, without_graph):
    run("update shop --items stock.csv")
    write_files(stock=STOCK.assign(in_stock=False))
    run("update shop --items stock.csv")
    assert run("rollback shop --restore-items")["restores"] == 2
    assert get_available_items() == IN_STOCK
    assert run("rollback shop")["restores"] == 1
    assert get_available_items() == IN_STOCK
    assert "no such earlier version" in run("rollback shop", 1)["error"]


def test_train_reuses_attributes_until_reset(run, without_graph):
    run("update shop --items stock.csv")
    run("train log.csv --out shop --split none --epochs 1")
    model = load_live_model()
    assert model.head.described == "item" and model.branches[0].user.width == 16
    assert get_available_items() == IN_STOCK
    run(f"train log.csv --out shop --reset {FAST}")
    assert not load_live_model().corpus.tables


def test_forced_log_with_other_ids_inherits_no_attributes(run, without_graph):
    write_files(other=LOG.assign(item="x" + LOG["item"]))
    run(f"train other.csv --out shop --force {FAST}")
    assert load_live_model().corpus.item_ids.texts.str.startswith("x").all()


def test_filter_names_a_column_with_an_equals_sign(run):
    write_files(stock=STOCK.rename(columns={"in_stock": "stock>=1"}))
    run("update shop --items stock.csv")
    options = "--user nobody -k 999 --where stock>=1=true"
    assert set(run(f"query shop {options}")["items"]) == IN_STOCK
    assert {
        row["item"] for row in run(f"recommend shop {options}")["lists"]
    } == IN_STOCK


def test_train_reuses_user_table_and_graph(run, without_graph):
    write_files(
        small=LOG[:600],
        people=pin.make_user_table(LOG["user"].unique()),
        triples=PRODUCTS.rename(columns={"item": "head", "brand": "tail"}),
    )
    train = "train small.csv --out graph --split none"
    run(f"{train} --model kni --epochs 1 --users people.csv --knowledge triples.csv")
    run(f"{train} --items products.csv")
    corpus = load_live_model(Path("graph")).corpus
    assert set(corpus.tables) == {"user", "item"}
    assert corpus.facts.edges.shape[1] == ITEMS


def test_train_keeps_rows_that_follow_a_lagging_log(run, without_graph):
    run(f"train orders.csv --out lagging {FAST}")
    write_files(log=ORDERS[ORDERS["time"] < "2024-12-20"])
    run("train log.csv --out lagging --split none")
    assert count_events(Path("lagging")) == len(ORDERS)
    run("train log.csv --out lagging --split none --reset --model popularity")
    assert count_events(Path("lagging")) < len(ORDERS)


def test_clean_feeds_are_published(run, without_graph):
    for end in range(len(LOG) + 500, len(LOG) + 1501, 500):
        write_files(feed=ORDERS[end - 700 : end])
        assert run("update shop feed.csv")["passed"]
        assert count_events() == end


def test_update_reuses_min_rating_and_columns(run, without_graph):
    rated = ORDERS.rename(columns={"user": "household"})
    rated = rated.assign(rating=np.arange(len(rated)) % 5 + 1, customer_id=1)
    write_files(
        log=rated[:-500], feed=rated[-500:], unrated=rated[-500:].drop(columns="rating")
    )
    run(f"train log.csv --out rated --user household --min-rating 4 {FAST}")
    for options in ("--min-rating 1", "--min-rating none", "--user customer_id"):
        assert "conflicts" in run(f"update rated feed.csv {options}", 1)["error"]
    assert "which these rows lack" in run("update rated unrated.csv", 1)["error"]
    run("update rated feed.csv")
    for _ in range(2):
        events = load_live_model(Path("rated")).corpus.events
        assert len(events) == len(rated)
        assert (events.positive == (events.ratings >= 4)).all()
        run("train log.csv feed.csv feed.csv --out rated --split none")
    assert "below min_rating" in run("evaluate rated feed.csv --no-exclude-seen")["log"]


def test_update_reuses_event_weights_and_date_order(run, without_graph):
    events = np.resize(["view", "purchase", "remove"], len(LOG))
    log = LOG.assign(event=events, time=LOG["time"].dt.strftime("%d/%m/%Y"))
    feed = log[:3].assign(time="01/11/2024")
    write_files(log=log, feed=feed, wishes=feed.assign(event="wish"))
    run(f"train log.csv --out typed --weight view=1,purchase=5,remove=0 {FAST}")
    assert run("update typed feed.csv")["new_rows"] == 2
    assert load_live_model(Path("typed")).corpus.events.times.max() == pd.Timestamp(
        "2024-11-01"
    )
    assert "conflicts" in run("update typed feed.csv --weight view=2", 1)["error"]
    assert run("update typed wishes.csv --weight wish=2")["new_rows"] == 3
    assert not run("update typed wishes.csv")["published"]


def test_update_does_not_apply_min_interactions_to_a_feed(run, without_graph):
    run(f"train log.csv --out core --min-interactions 5 {FAST}")
    write_files(feed=ORDERS[len(LOG) :][:20])
    assert run("update core feed.csv")["new_rows"] == 20


def test_directory_of_0_3_keeps_its_rating_filter_and_attributes(run, without_graph):
    directory = shutil.copytree(
        RELEASED / "format_2/trained", Path("old"), symlinks=True
    )
    available = get_available_items(directory)
    log = pin.make_rated_log()
    feed = log[-2:].assign(item=log["item"][:2].array, rating=[1, 5])
    write_files(log=pd.concat([log, feed]), feed=feed)
    run("update old feed.csv --epochs 1")
    events = load_live_model(directory).corpus.events
    assert dict(zip(events.ratings[-2:], events.positive[-2:], strict=True)) == {
        1: False,
        5: True,
    }
    run("rollback old --to 1")
    assert get_available_items(directory) == available
    run(f"train log.csv --out old {FAST}")
    assert get_available_items(directory) == available
    assert load_live_model(directory).corpus.read_options.min_rating == 2


def test_jobs_at_once_both_apply(run):
    with lock_directory(SHOP):
        jobs = []
        for name, arguments in (("a", ["feed.csv"]), ("b", ["--items", "stock.csv"])):
            with open(f"{name}.log", "w") as log:
                command = [sys.executable, "-m", "tfrecs", "update", "shop", *arguments]
                jobs.append(subprocess.Popen(command, stdout=log, stderr=log))
        deadline = time.monotonic() + 120
        while not all("Waiting" in Path(f"{name}.log").read_text() for name in "ab"):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        write_files(feed=FEED[:1])  # The next export overwrites the waiting job's feed.
    assert [job.wait(300) for job in jobs] == [0, 0]
    assert count_events() == len(LOG) + 1000 and get_available_items() == IN_STOCK


@pytest.mark.parametrize("path", ["~/shop", "shop/", "link", "shop/../shop"])
def test_gate_applies_to_any_spelling_of_the_path(path, run, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("link").symlink_to("shop")
    write_files(broken=shuffle_items(ORDERS))
    results = run(f"train broken.csv --out={path}", REFUSED)
    assert "The log lacks" in results["error"] and get_version_numbers() == [1]
    assert results["command"].startswith("tfrecs train --force broken.csv")


@pytest.mark.parametrize(
    "frame",
    [FEED.assign(item=FEED["item"].str.upper()), FEED.drop(columns="time")],
    ids=["upper case", "no times"],
)
def test_refused_feed_is_kept_and_its_command_applies_it(frame, run, without_graph):
    frame.to_csv("my feed.csv", index=False, sep="|")
    for _ in range(2):
        results = run("update shop 'my feed.csv' --sep '|' --epochs 1", REFUSED)
    assert not results["published"] and get_version_numbers() == [1]
    assert results["error"].endswith(results["command"])
    (pending,) = run("inspect shop")["pending_feeds"]
    assert pending["command"] == results["command"]
    Path("my feed.csv").unlink()
    results = run(pending["command"])
    assert results["published"] and not results["passed"]
    assert count_events() == len(LOG) + len(FEED) and not list_pending_feeds(SHOP)


def test_stock_is_applied_although_its_feed_is_refused(run, without_graph):
    write_files(broken=shuffle_items(FEED))
    results = run("update shop broken.csv --items stock.csv", REFUSED)
    assert results["item_table_version"] == 2 and "--items" not in results["command"]
    assert get_available_items() == IN_STOCK and count_events() == len(LOG)


def test_feed_is_kept_after_an_error(run):
    write_files(stock=PRODUCTS.assign(brand=[[0.5, 1.5]] * ITEMS))
    error = run("update shop feed.csv --items stock.csv", 1)["error"]
    (pending,) = list_pending_feeds(SHOP)
    assert error.endswith(pending["command"]) and "'brand'" in pending["reason"]
    copy = pending["directory"] / "files/feed.csv"
    assert copy.read_bytes() == Path("feed.csv").read_bytes()


@pytest.mark.parametrize("row_count", [5, ITEMS])
def test_item_table_with_unknown_ids_is_refused(row_count, run):
    write_files(stock=STOCK.assign(item="x" + STOCK["item"])[:row_count])
    assert "knows 0 of" in run("update shop --items stock.csv", REFUSED)["error"]
    assert get_version_numbers() == [1]


def test_table_of_new_products_is_published(run, without_graph):
    arrivals = tfrecs.datasets.synthetic_items(ITEMS + 10)[ITEMS:]
    write_files(
        arrivals=arrivals, respelt=PRODUCTS.assign(item="x" + PRODUCTS["item"])[:10]
    )
    run("update shop --items respelt.csv", REFUSED)
    run("update shop --items arrivals.csv")
    run("train log.csv --items products.csv --out shop --split none --epochs 1")
    assert len(load_live_model().corpus.item_ids) == ITEMS + 10


def test_options_that_are_clearly_worse_are_refused(run, without_graph):
    rows = tfrecs.datasets.synthetic(users=500, items=ITEMS).to_frame()
    write_files(earlier=rows[rows["time"] < rows["time"].quantile(0.8)], all=rows)
    run("train earlier.csv --model cfnetrl --out films")
    references = {"earlier.csv": "options on the same rows", "all.csv": "version (ndcg"}
    for log, reference in references.items():
        results = run(f"train {log} --model popularity --out films", REFUSED)
        assert "clearly worse than the live" in results["error"]
        assert reference in results["error"]
        assert results["against_live"]["new"] < results["against_live"]["live"]
    assert run("train all.csv --out films")["passed"]


def test_rerun_on_a_superset_is_published(run, without_graph):
    orders = tfrecs.datasets.synthetic_orders(users=400).to_frame()
    write_files(log=orders[orders["time"] < "2024-10-01"], orders=orders)
    run("train log.csv --model mf --out seasons")
    results = run("train orders.csv --out seasons")
    assert results["passed"] and results["against_live"]["users"] > 100


def test_update_that_damages_the_model_is_refused(run, monkeypatch):
    from tfrecs.models import fitting

    def reverse_ranking(model, corpus, *arguments):
        model.head.shares.assign(-100 * model.head.shares)

    monkeypatch.setattr(fitting, "continue_training", reverse_ranking)
    assert "clearly worse" in run("update shop feed.csv", REFUSED)["error"]
    assert get_version_numbers() == [1] and list_pending_feeds(SHOP)


def test_train_discards_a_stale_checkpoint_and_leftovers(
    run, without_graph, monkeypatch
):
    from tfrecs.training.checkpoint import Checkpoint

    def interrupt(checkpoint):
        raise KeyboardInterrupt

    options = "--out shop --split none --epochs 1 --checkpoint state"
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "remove", interrupt)
        assert main(f"train log.csv {options}".split()) == 130
    assert list(Path("state").iterdir())
    Path("shop/.partial-0/version").mkdir(parents=True)
    Path("shop/model-7.keras").symlink_to("7/assets.extra/model.keras")
    assert "Discarding" in run(f"train orders.csv {options}")["log"]
    assert not [*SHOP.glob(".partial-*"), *Path("state").iterdir()]
    assert not Path("shop/model-7.keras").is_symlink()


def test_version_number_is_never_reused(run):
    run("rollback shop --to 1")
    shutil.rmtree("shop/2")
    assert run("rollback shop --to 1")["version"] == 3


def test_version_and_its_model_appear_together(run, monkeypatch):
    def interrupt(source, target):
        assert not Path("shop/model-2.keras").exists()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", interrupt)
        assert main(["rollback", "shop", "--to", "1"]) == 130
    assert get_version_numbers() == [1] and not Path("shop/model-2.keras").exists()
    assert run("rollback shop --to 1")["version"] == 3
    assert tfrecs.load("shop/model-3.keras").is_trained()


def test_model_is_kept_if_the_disk_is_full(run, monkeypatch):
    def raise_disk_full(*arguments, **options):
        message = (
            "{{function_node x}} shop/x; No space left on device\n\t [[{{node y}}]]"
        )
        raise tf.errors.ResourceExhaustedError(None, None, message)

    monkeypatch.setattr(tf.saved_model, "save", raise_disk_full)
    error = run(f"train orders.csv --out shop {FAST}", 1)["error"]
    assert "No space left on device" in error and "shop/unpublished.keras" in error
    assert tfrecs.load("shop/unpublished.keras").is_trained()
    assert get_version_numbers() == [1]


def test_evaluate_scores_a_file_of_lists(run):
    run("recommend shop --out lists.csv")
    write_files(test=ORDERS[len(LOG) :])
    train, test = (tfrecs.read(f"{name}.csv") for name in ("log", "test"))
    expected = tfrecs.evaluate(pd.read_csv("lists.csv"), test, train=train)
    results = run("evaluate lists.csv test.csv --train log.csv")
    assert results["models"]["lists.csv"] == pytest.approx(expected)
