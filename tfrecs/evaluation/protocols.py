"""`evaluate`: held-out rows against the whole catalogue, sampled items or carts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfrecs import checks
from tfrecs.data.corpus import Corpus
from tfrecs.data.ids import UNKNOWN, Ids, as_index
from tfrecs.data.interactions import Interactions, require_interactions
from tfrecs.evaluation import candidates as negatives_of
from tfrecs.evaluation.carts import cart_requests
from tfrecs.evaluation.metrics import click_metrics
from tfrecs.evaluation.outside import OutsideLists
from tfrecs.evaluation.scoring import (
    Evaluation,
    finished,
    list_lengths,
    rank_listed,
    score_lists,
)


def evaluate(
    model: Any,
    test: Interactions,
    k: int | Sequence[int] = 10,
    *,
    exclude_seen: bool | None = None,
    allow: Any = None,
    cart: int | None = None,
    train: Interactions | None = None,
    negatives: int | None = None,
    candidates: Any = None,
    unknown_users: str = "popularity",
    seed: int = 0,
) -> Evaluation:
    """HR, NDCG, recall, precision and MRR at `k`, averaged over users, and coverage.

    By default a user's held-out items are ranked as the model would serve them, among
    the whole catalogue. With labels of 0, AUC and accuracy are added. A held-out item
    that the model does not know is a miss, and is counted in the result. Where a table
    or a graph has items with no interaction, `cold_*` measures the list against those.

    Args:
        model: A model, or any system's lists: a frame of user, item and rank or score.
        exclude_seen: Whether a user's training items are left out, of the list and of
            what is wanted. By default they are unless the model `repeats`, or the
            lists hold some. If they count, `repeated_*` and `new_*` tell them apart.
        allow: The only items to rank and to want, such as the new ones.
        cart: Measure carts instead. This many random items of each larger test basket
            are given, with no user, and the rest is wanted.
        train: For lists, the rows that the other system learnt from.
        negatives: Rank each held-out item among this many sampled ones instead.
        candidates: Rank it among these instead: a dict from user to items, a
            DataFrame of user and item, or a list of items for each test row.
        unknown_users: Users with no training interaction get what the model would
            serve them, `popularity`, or with `skip` are left out. They are counted.
        seed: Fixes the sampled negatives and the carts.

    Example:
        >>> tfrecs.evaluate(model, test)["ndcg@10"]
        >>> tfrecs.evaluate(pd.read_csv("our_lists.csv"), test, train=train)
    """
    cutoffs = checks.widths("k", k)
    checks.one_of("unknown_users", unknown_users, ("popularity", "skip"))
    require_interactions(test)
    protocols = {"negatives": negatives, "candidates": candidates, "cart": cart}
    protocols["allow"] = allow
    chosen = [name for name, value in protocols.items() if value is not None]
    if len(chosen) > 1:
        raise ValueError(f"Pass either {chosen[0]}= or {chosen[1]}=, not both.")
    if isinstance(model, pd.DataFrame):
        if chosen:
            raise ValueError(
                f"{chosen[0]}= needs a model to ask. Leave it out for lists."
            )
        return _of_lists(model, test, cutoffs, train, exclude_seen, unknown_users)
    if train is not None:
        raise ValueError("train= is for lists. A model knows its rows; leave it out.")
    ranker = model.ranker()
    if cart is not None:
        if exclude_seen is not None or unknown_users == "skip":
            raise ValueError(
                "A cart has no user. Leave out exclude_seen= and unknown_users=."
            )
        return _of_carts(ranker, test, cutoffs, checks.positive_int("cart", cart), seed)
    unseen = not ranker.repeats if exclude_seen is None else exclude_seen
    corpus, result = ranker.corpus, Evaluation()
    allowed = None
    if allow is not None:
        allowed = np.isin(np.arange(len(corpus.item_ids)), corpus.item_ids.rows(allow))
        wanted = Ids.factorize(as_index(allow))[1].rows(test.items) != UNKNOWN
        if not wanted.any():
            raise ValueError(
                "No test row has an item of allow=. Spell the ids the same way."
            )
        test = test._take(wanted[test._items])
    rows, held, counts = _held_out(corpus, test, unknown_users, unseen)
    if len(held) and negatives is None and candidates is None:
        users = held.groupby("list")["user"].first().to_numpy()
        top = ranker.for_users(users, list_lengths(held, cutoffs), allowed, unseen)
        cold = corpus.lengths("item") == 0
        if apart := corpus.newcomers("item").any() or corpus.facts is not None:
            held["cold"] = np.append(cold, True)[held["item"]]
        score_lists(result, top, held, cutoffs, len(corpus.item_ids))
        for n in cutoffs if apart and len(top.items) else ():
            result[f"cold_share@{n}"] = float(cold[top.items[top.ranks <= n]].mean())
    elif len(held):
        if candidates is None:
            others = negatives_of.sampled(
                corpus, held, checks.positive_int("negatives", negatives), seed
            )
        else:
            others = negatives_of.given(corpus, test, held, candidates)
        rank_listed(result, ranker, held, others, cutoffs)
    if not (labels := test._positive[rows["row"]]).all():
        logits = ranker.logits(*(rows[side].to_numpy() for side in ("user", "item")))
        result |= click_metrics(logits, labels)
    return finished(result, test, held, counts)


def _held_out(
    corpus: Corpus | None, test: Interactions, unknown_users: str, exclude_seen: bool
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, int]]:
    """The test rows that count, the distinct pairs that are wanted, and the counts.

    `person` and `code` number users and items as the test does, and `user` and `item`
    as the corpus does. `list` numbers the users who want something.
    """
    rows = pd.DataFrame({"person": test._users, "code": test._items})
    rows, counts = rows.reset_index(names="row"), {}
    if corpus is not None:
        users, items = (
            corpus.user_ids.rows(test.users),
            corpus.item_ids.rows(test.items),
        )
        strangers = (users == UNKNOWN) | (corpus.histories.lengths[users] == 0)
        rows = rows.assign(user=users[test._users], item=items[test._items])
        rows = rows[~strangers[test._users] | (unknown_users != "skip")]
        counts["unknown_users"] = int(strangers.sum())
        counts["unknown_items"] = int(np.count_nonzero(items == UNKNOWN))
    held = rows[test._positive[rows["row"]]]
    held = held.iloc[np.unique(test._pairs[held["row"]], return_index=True)[1]]
    if corpus is not None:
        repeated = corpus.seen.contains(*held[["user", "item"]].to_numpy().T)
        held = held[~repeated] if exclude_seen else held.assign(repeated=repeated)
        counts["repeated_pairs"] = int(repeated.sum())
    held = held.assign(list=pd.factorize(held["person"])[0])
    return rows, held.reset_index(drop=True), counts


def _of_lists(
    frame: pd.DataFrame,
    test: Interactions,
    cutoffs: list[int],
    train: Interactions | None,
    exclude_seen: bool | None,
    unknown_users: str,
) -> Evaluation:
    if train is None and (exclude_seen or unknown_users == "skip"):
        raise ValueError("Only the training rows show what was seen. Pass train=.")
    corpus, result = None if train is None else Corpus.of(train), Evaluation()
    lists = OutsideLists(frame, corpus)
    unseen = not lists.repeats if exclude_seen is None else exclude_seen
    _, held, counts = _held_out(corpus, test, unknown_users, unseen)
    if len(held):
        held["item"] = lists.item_ids.rows(test.items)[held["code"]]
        users = test.users[held["person"].unique()]
        top = lists.of(users, unseen)
        if not len(top.items):
            raise ValueError(
                f"No test user, such as {users[0]!r}, has a list. Spell the ids the same way."
            )
        counts["users_without_a_list"] = len(users) - len(np.unique(top.queries))
        score_lists(result, top, held, cutoffs, len(lists.item_ids))
    return finished(result, test, held, counts)


def _of_carts(
    ranker: Any, test: Interactions, cutoffs: list[int], given: int, seed: int
) -> Evaluation:
    requests, held = cart_requests(ranker.corpus, test, given, seed)
    items, result = ranker.corpus.item_ids.rows(test.items), Evaluation()
    held["item"] = items[held["code"]]
    top = ranker.for_requests(requests, list_lengths(held, cutoffs))
    score_lists(result, top, held, cutoffs, len(ranker.corpus.item_ids))
    counts = {"carts": len(requests.users), "unknown_items": int((items < 0).sum())}
    return finished(result, test, held, counts)
