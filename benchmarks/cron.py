"""Replays nights of a shop's cron jobs on online-retail, and then injects broken inputs.

python -m benchmarks.cron DATA_FOLDER --models mf auto

It exits with 1 if a row is lost or doubled, the stock filter fails, over one clean night
is refused, or a broken input is published.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tfrecs
from tfrecs.cli import REFUSED
from tfrecs.serving import versions

LAST_NIGHT = pd.Timestamp(
    "2011-12-08"
)  # The next day's feed is the one that is broken.
DAY = pd.Timedelta(days=1)
FEED_DAYS = 3
OUT_OF_STOCK_SHARE = 0.2
FLAG_SPELLINGS = (
    ("true", "false"),
    ("1", "0"),
    ("t", "f"),
    ("In stock", "Out of stock"),
)


def read_orders(data_directory: Path, customer_count: int) -> pd.DataFrame:
    """Return the order lines of a random subset of customers, returns included."""
    path = data_directory / "online-retail" / "orders.csv.gz"
    orders = pd.read_csv(
        path,
        dtype={"StockCode": str, "CustomerID": "Int64"},
        parse_dates=["InvoiceDate"],
    )
    customers = orders["CustomerID"].dropna().drop_duplicates()
    subset = customers.sample(min(customer_count, len(customers)), random_state=0)
    return orders[orders["CustomerID"].isin(subset)]


class Shop:
    """A model directory, and the exports that its jobs read."""

    def __init__(self, directory: Path, orders: pd.DataFrame) -> None:
        self.directory = directory
        self.model_directory = directory / "shop"
        self.orders = orders
        products = orders[["StockCode", "Description"]].drop_duplicates("StockCode")
        self.item_ids = products["StockCode"]
        self.out_of_stock: set[str] = set()
        products.to_csv(directory / "products.csv", index=False)

    def run_command(self, command: str, **files: pd.DataFrame) -> tuple[int, Any]:
        """Write each frame to NAME.csv, and return the command's status and results."""
        for name, frame in files.items():
            frame.to_csv(self.directory / f"{name}.csv", index=False)
        arguments = [sys.executable, "-m", "tfrecs", *command.split(), "--json"]
        process = subprocess.run(
            arguments, cwd=self.directory, capture_output=True, text=True, check=False
        )
        if not process.stdout:
            raise RuntimeError(process.stderr)
        return process.returncode, json.loads(process.stdout)

    def get_log(self, night: pd.Timestamp) -> pd.DataFrame:
        return self.orders[self.orders["InvoiceDate"] < night]

    def get_feed(self, night: pd.Timestamp) -> pd.DataFrame:
        log = self.get_log(night)
        return log[log["InvoiceDate"] >= night - FEED_DAYS * DAY]

    def make_stock(self, seed: int) -> pd.DataFrame:
        """Return a random stock file, in one of several spellings."""
        draws = np.random.default_rng(seed).random(len(self.item_ids))
        is_available = draws > OUT_OF_STOCK_SHARE
        self.out_of_stock = set(self.item_ids[~is_available])
        flags = np.where(is_available, *FLAG_SPELLINGS[seed % len(FLAG_SPELLINGS)])
        return pd.DataFrame({"StockCode": self.item_ids, "in_stock": flags})

    def compare_rows(self, night: pd.Timestamp) -> tuple[int, int]:
        """Return how many purchases the live model lacks, and how many it has in excess."""
        log = self.get_log(night)
        log = log[log["Quantity"] >= 0]
        times = log["InvoiceDate"].to_numpy("datetime64[ns]").tolist()
        expected = Counter(zip(log["CustomerID"], log["StockCode"], times, strict=True))
        live = versions.version_folder(self.model_directory)
        corpus = tfrecs.load(live / versions.MODEL).corpus
        users = corpus.user_ids.values[corpus.events.users]
        items = corpus.item_ids.texts[corpus.events.items]
        actual = Counter(zip(users, items, corpus.events.times.tolist(), strict=True))
        return (expected - actual).total(), (actual - expected).total()

    def check_stock_filter(self) -> bool:
        """Return whether the live export offers exactly the items that are in stock."""
        items = self.item_ids.sample(900, random_state=0).tolist()
        expected = set(items) - self.out_of_stock
        with closing(tfrecs.serving.Export(self.model_directory, once=True)) as export:
            if "in_stock" not in export.description["rules"]:
                return False
            request = {"allow": items, "without": {"in_stock": False}, "k": len(items)}
            answers = [
                export.ask(user=user, exclude_seen=False, **request)
                for user in ("", self.orders["CustomerID"].iloc[0])
            ]
        return all(set(answer["items"]) == expected for answer in answers)


def replay_nights(shop: Shop, model: str, night_count: int) -> Counter[str]:
    """Update with a feed and a stock file each night, and train on each Sunday instead."""
    nights = pd.date_range(end=LAST_NIGHT, periods=night_count + 1)
    train = "train orders.csv --items products.csv --out shop --keep 3"
    shop.run_command(f"{train} --model {model}", orders=shop.get_log(nights[0]))
    shop.run_command("update shop --items stock.csv", stock=shop.make_stock(0))
    counts: Counter[str] = Counter()
    for number, night in enumerate(nights[1:], 1):
        if night.day_name() == "Sunday":
            job = "train"
            status, results = shop.run_command(train, orders=shop.get_log(night))
        else:
            job = "update"
            status, results = shop.run_command(
                "update shop latest.csv --items stock.csv --keep 3",
                latest=shop.get_feed(night),
                stock=shop.make_stock(number),
            )
        if status not in (0, REFUSED):
            raise RuntimeError(results["error"])
        missing_count, excess_count = shop.compare_rows(night)
        counts.update(
            {
                "nights": 1,
                "trains": job == "train",
                "refused nights": status == REFUSED,
                # A refused feed's rows are kept, and the next feed overlaps them.
                "lost rows": missing_count if status == 0 else 0,
                "doubled rows": excess_count,
                "stock filter failures": not shop.check_stock_filter(),
            }
        )
        print(
            f"{model} {night:%a %F} {job}: {status}. {results.get('verdict')}",
            flush=True,
        )
    counts["stored rows"] = int((shop.get_log(LAST_NIGHT)["Quantity"] >= 0).sum())
    return counts


def generate_broken_inputs(shop: Shop) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield a name, a command, and the content of its broken.csv."""
    rng = np.random.default_rng(0)
    feed = shop.get_feed(LAST_NIGHT + DAY)
    users, items, times = (feed[n] for n in ("CustomerID", "StockCode", "InvoiceDate"))
    bot = feed.iloc[[-1] * 3000].assign(
        CustomerID=99999,
        StockCode=np.resize(shop.orders["StockCode"].value_counts().index[-10:], 3000),
        InvoiceDate=times.max() - pd.to_timedelta(np.arange(3000), "s"),
        Quantity=1,
    )
    is_new = times >= LAST_NIGHT
    shuffled_new_items = items.copy()
    shuffled_new_items[is_new] = rng.permutation(items[is_new])
    feeds = {
        "item ids in lower case": feed.assign(StockCode=items.str.lower()),
        "item ids with a prefix": feed.assign(StockCode="SKU-" + items),
        "user ids from another system": feed.assign(CustomerID=users * 7 + 10**6),
        "user and item columns swapped": feed.assign(CustomerID=items, StockCode=users),
        "items shuffled": feed.assign(StockCode=rng.permutation(items)),
        "only the new day's items shuffled": feed.assign(StockCode=shuffled_new_items),
        "one bot with 3,000 rows": pd.concat([feed, bot]),
        "one item id in every row": feed.assign(StockCode=items.iloc[0]),
        "one user id in every row": feed.assign(CustomerID=users.iloc[0]),
        "no time column": feed.drop(columns="InvoiceDate"),
        "another time zone": feed.assign(InvoiceDate=times - pd.Timedelta(hours=5)),
        "times as day numbers": feed.assign(InvoiceDate=times.dt.day_of_year),
        "times in 1970": feed.assign(
            InvoiceDate=times - (times.min() - pd.Timestamp(0))
        ),
        "a header and no rows": feed[:0],
    }
    for name, frame in feeds.items():
        yield f"Feed: {name}", "update shop broken.csv", frame
    log = shop.get_log(LAST_NIGHT + DAY)
    logs = {
        "its first fifth": log[: len(log) // 5],
        "items shuffled": log.assign(StockCode=rng.permutation(log["StockCode"])),
    }
    for name, frame in logs.items():
        yield f"Log: {name}", "train broken.csv --out shop", frame
    stock = pd.DataFrame({"StockCode": shop.item_ids, "in_stock": "true"})
    stocks = {
        "ids with a prefix": stock.assign(StockCode="SKU-" + shop.item_ids),
        "an unknown flag word": stock.assign(in_stock="ausverkauft"),
    }
    for name, frame in stocks.items():
        yield f"Stock file: {name}", "update shop --items broken.csv", frame


def inject_broken_inputs(shop: Shop, model: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for name, command, frame in generate_broken_inputs(shop):
        live = versions.version_folder(shop.model_directory)
        status, results = shop.run_command(command, broken=frame)
        is_published = versions.version_folder(shop.model_directory) != live
        counts.update({"broken inputs": 1, "broken inputs published": is_published})
        cause = results.get("verdict") or results["error"].splitlines()[0]
        print(f"{model} {name}: {status}. {cause}", flush=True)
    # The control: a gate that refused everything would pass the loop above.
    feed = shop.get_feed(LAST_NIGHT + DAY)
    _, results = shop.run_command("update shop latest.csv", latest=feed)
    counts["intact feed refused"] = int(not results.get("published"))
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--models", nargs="+", default=["mf", "auto"])
    parser.add_argument("--customers", type=int, default=1500)
    parser.add_argument("--nights", type=int, default=30)
    options = parser.parse_args()
    orders = read_orders(options.data, options.customers)
    results = {}
    for model in options.models:
        with tempfile.TemporaryDirectory() as directory:
            shop = Shop(Path(directory), orders)
            counts = replay_nights(shop, model, options.nights)
            results[model] = {**counts, **inject_broken_inputs(shop, model)}
    table = pd.DataFrame(results).astype(int)
    print(table.to_string())
    faults = table.filter(regex="lost|doubled|failures|published|intact", axis=0)
    return int(faults.any(axis=None) or table.loc["refused nights"].max() > 1)


if __name__ == "__main__":
    sys.exit(main())
