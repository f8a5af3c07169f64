"""Why a model gave a pair its score."""

from __future__ import annotations

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrecs.layers.head import FLOOR
from tfrecs.layers.matching import Repeats
from tfrecs.layers.sales import Sales
from tfrecs.pipelines.sparse import Entries
from tfrecs.ranking.ranker import Ranker

LATEST_ITEMS_TRIED = 2000
_ENTRIES_AT_ONCE = 1 << 20


def by_history(ranker: Ranker, user: int, item: int) -> pd.DataFrame:
    """For each history item, how far the logit falls when it alone is removed."""
    frozen = ranker.frozen
    stored = frozen.stored(tf.constant([user if item >= 0 else -1], tf.int32))
    _, items, ages, values = (field.numpy() for field in stored)

    def logits_without(removed: np.ndarray) -> np.ndarray:
        rows, places = np.nonzero(items != removed[:, None])
        fields = (rows.astype("i"), items[places], ages[places], values[places])
        entries = Entries(*map(tf.constant, fields)).closed_up()
        query = frozen.asked(tf.constant(len(removed)), entries)
        query = query._replace(known=tf.ones_like(query.known), matches=None)
        return frozen.listed(query, tf.fill([len(removed), 1], int(item)))[:, 0].numpy()

    tried = pd.unique(items[::-1])[:LATEST_ITEMS_TRIED][::-1]
    falls = np.zeros(0, np.float32)
    if len(tried):
        chunks = min(len(tried) * len(items) // _ENTRIES_AT_ONCE + 1, len(tried))
        removals = np.array_split(np.append(-1, tried), chunks)
        logits = np.concatenate([logits_without(chunk) for chunk in removals])
        falls = logits[0] - logits[1:]
    return pd.DataFrame(
        {"item": ranker.corpus.item_ids.values[tried], "contribution": falls}
    )


def with_terms(
    ranker: Ranker, user: int, item: int, follows: pd.DataFrame
) -> pd.DataFrame:
    """The rows of `by_history`, and one for each term that moves the logit."""
    head, frames = ranker.frozen.head, [follows.assign(term="follows from")]
    if min(user, item) >= 0:
        users, items = (tf.constant([row], tf.int32) for row in (user, item))
        logits = {
            term.label: term.now(head.sources, items) for term in head.active(Sales)
        }
        if matches := head.users_matches(ranker.frozen.sources, users):
            logits[Repeats.label] = matches.at(0 * users, items)
        own = {"item": ranker.corpus.item_ids.values[[item]]}
        frames += [
            pd.DataFrame({**own, "contribution": logit.numpy(), "term": label})
            for label, logit in logits.items()
            if logit[0]
        ]
    return pd.concat(frames, ignore_index=True)[["term", "item", "contribution"]]


def by_neighbours(ranker: Ranker, user: int, item: int) -> pd.DataFrame:
    """Sums of A·Z, which with `attrs["bias"]` add up to the logit.

    Each member of the user's side has a row with the item, for which its users count
    too. Each of the item's other neighbours has one with the user's whole side.
    """
    frozen, (branch,) = ranker.frozen, ranker.frozen.branches
    rows, bias = [], FLOOR
    if min(user, item) >= 0 and branch.graph is not None:
        graph, users, items = branch.graph, tf.constant([user]), tf.constant([item])
        terms = branch.interaction.contributions(
            graph.encode("user", users), graph.encode("item", items)
        )[0].numpy()
        new = ranker.corpus.newcomers("user")[user]
        terms *= branch.share * (frozen.trust if new else 1)
        bias = float((frozen.popularity if new else frozen.bias)[item])
        left, right = (
            graph.members(side, asked)[0].numpy()
            for side, asked in (("user", users), ("item", items))
        )
        facts = (right >= 0) & (right < ranker.corpus.graph.first_node("user"))
        facts[0], present = False, left >= 0
        mine, theirs = map(
            ranker.corpus.graph.describe_nodes,
            (left[present], np.append(right[0], right[facts])),
        )
        sums = terms[present][:, ~facts].sum(1)
        rows = [
            (*node, *theirs[0], each) for node, each in zip(mine, sums, strict=True)
        ]
        sums = terms[:, facts].sum(0)
        rows += [
            (*mine[0], *node, each) for node, each in zip(theirs[1:], sums, strict=True)
        ]
    elif item >= 0:
        bias = float(ranker.corpus.selling[item])
    columns = [
        "user_side_kind",
        "user_side",
        "item_side_kind",
        "item_side",
        "contribution",
    ]
    frame = pd.DataFrame(rows, columns=columns, dtype=object).astype(
        {"contribution": float}
    )
    frame.attrs["bias"] = bias
    return frame
