"""The last layer of every model: it adds up the branches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf

from tfrecs import checks
from tfrecs.data.histories import Histories
from tfrecs.layers.base import ID_STEP_SCALE, CorpusLayer, serializable, table_rows
from tfrecs.layers.branch import Branch
from tfrecs.layers.matching import Matching, Repeats
from tfrecs.layers.sales import Sales
from tfrecs.layers.scorer import Matches, Scorer
from tfrecs.layers.terms import Term
from tfrecs.pipelines.sparse import Sources, on_host
from tfrecs.pipelines.timeline import Evidence, TimelineRows
from tfrecs.pipelines.visit_stream import LOOKBACK_ENTRIES

# The logit of an item that the model knows nothing about. Its score rounds to 0.
FLOOR = -1e4
Kind = TypeVar("Kind", bound=Term)


@serializable
class Head(CorpusLayer):
    """logit = Σ_k share_k·logit_k + b + item_bias[i] + terms, as [batch, 1].

    A branch's share scales its output vector, which is how the papers fuse two
    pre-trained branches. An unknown user gets what sells now instead, and an
    unknown item the floor. An item that only a table or a graph knows gets `lift` too.
    A user whom only a table knows gets what sells now, plus `trust` times the branches.

    Args:
        item_bias: True gives each item a learnt bias, which starts at its log
            popularity; `popularity` a fixed one, half its log popularity.
        ranks_untouched: Whether an item that nobody has can be scored.
        terms: `Repeats`, `BoughtTogether` or `Sales`, each at most once.

    Attributes:
        described: The sides whose towers read a table.
    """

    def __init__(
        self,
        *,
        item_bias: bool | str,
        ranks_untouched: bool,
        terms: Sequence[Term] = (),
        name: str | None = None,
    ) -> None:
        checks.one_of("item_bias", item_bias, (True, False, "popularity"))
        super().__init__(name, item_bias=item_bias, ranks_untouched=ranks_untouched)
        self.described = ""
        if len({type(term) for term in terms}) < len(terms):
            raise ValueError("A kind of term is given twice. Pass each once.")
        self.terms = list(terms)

    def bind(
        self, sources: Sources, branches: int, offset: float, rng: np.random.Generator
    ) -> None:
        self.sources = sources
        for term in self.terms:
            term.bind(sources, rng)
        with self.creating():
            self.shares = self.add_array("shares", np.ones(branches), trainable=False)
            self.offset = self.add_array("offset", [offset], ID_STEP_SCALE / 5)
            if self.item_bias:
                zeros = np.zeros(len(sources.corpus.item_ids))
                self.biases = self.add_array(
                    "biases", zeros, ID_STEP_SCALE, trainable=not self.fixed_bias
                )
            self.lift = self.add_array("lift", 0, trainable=False)
            self.trust = self.add_array("trust", 0, trainable=False)
        self.count(sources.corpus.histories)

    def load_own_variables(self, store: Any) -> None:
        """Format 1 has no lift and no trust, which come last."""
        stored = {name: store[name] for name in store.keys()}  # noqa: SIM118
        count = 4 + bool(self.item_bias)
        zeros = {str(at): np.float32(0) for at in (count - 2, count - 1)}
        super().load_own_variables(zeros | stored)

    @property
    def fixed_bias(self) -> bool:
        return bool(self.item_bias == "popularity")

    def count(self, histories: Histories, items: Any = slice(None)) -> None:
        """Sets these items' biases from these rows' popularity."""
        if self.item_bias:
            prior, power = (1.0, 0.5) if self.fixed_bias else (0.5, 1.0)
            biases = self.biases.numpy()
            biases[items] = power * np.log(histories.relative_counts(prior))[items]
            self.biases.assign(biases)

    def learnt_biases(self) -> list[keras.Variable]:
        return [self.offset, self.biases] if self.item_bias is True else [self.offset]

    def item_biases(self, items: tf.Tensor) -> tf.Tensor:
        if self.item_bias:
            return table_rows(self.biases, items)
        return tf.zeros(tf.shape(items))

    def bias(self, items: tf.Tensor) -> tf.Tensor:
        """b + item_bias for item rows."""
        return self.offset + self.item_biases(items)

    def served_bias(self, sources: Sources, items: tf.Tensor) -> tf.Tensor:
        """The same with the sales at the end of these sources' log, and the lift."""
        sales = [term.now(sources, items) for term in self.active(Sales)]
        new = self.sources.cached("new", lambda: on_host(self.new_items().astype("f")))
        return sum(sales, self.bias(items) + self.lift * tf.gather(new, items))

    def new_items(self) -> np.ndarray:
        """Marks the items with no event that a tower knows of."""
        corpus = self.sources.corpus
        linked = corpus.graph.linked & (corpus.seen.column_lengths == 0)
        return linked | (corpus.newcomers("item") & ("item" in self.described))

    def new_users(self, sources: Sources, users: tf.Tensor) -> tf.Tensor:
        """Marks the users whom only a table knows."""
        marks = sources.cached(
            "new users", lambda: sources.keep(sources.corpus.newcomers("user"))
        )
        return tf.gather(marks, tf.maximum(users, 0)) & (users >= 0)

    def active(self, kind: type[Kind]) -> list[Kind]:
        return [term for term in self.terms if isinstance(term, kind) and term.on]

    @property
    def repeats(self) -> bool:
        """Whether lists offer what a user has had."""
        return any(isinstance(term, Repeats) and term.offers for term in self.terms)

    def matches(
        self, sources: Sources, evidence: Evidence, kind: type[Matching] = Matching
    ) -> Matches | None:
        """What the terms of this kind add for these queries, if any is on."""
        found = []
        for term in self.active(kind):
            rows, items, features = term.read(sources, evidence)
            found.append((rows, items, term.logits(features)))
        joined = [tf.concat(field, 0) for field in zip(*found, strict=True)]
        return Matches(*joined) if found else None

    def users_matches(self, sources: Sources, users: tf.Tensor) -> Matches | None:
        """The same for stored users with no cart."""
        if not self.active(Repeats):
            return None
        past = TimelineRows.of(sources).past(users, LOOKBACK_ENTRIES)
        evidence = Evidence(past, past.nothing(), tf.size(users))
        return self.matches(sources, evidence, Repeats)

    def scorer(self, branches: Mapping[int, Branch]) -> Scorer:
        """The sum of these branches, which are keyed by their places in the model."""
        interactions = [branch.interaction for branch in branches.values()]
        return Scorer(interactions, [self.shares[at] for at in branches])

    def set_bias(self, values: Any) -> None:
        """Sets b + item_bias, [items]; without learnt item biases, as nearly as b can."""
        if self.item_bias is True:
            self.biases.assign(values - np.mean(values))
        own = self.biases.numpy() if self.item_bias else 0
        self.offset.assign([np.mean(values - own)])

    def floored(self) -> np.ndarray:
        """Marks the items that get the floor."""
        corpus = self.sources.corpus
        if self.ranks_untouched:
            return corpus.newcomers("item") & ~self.new_items()
        return corpus.histories.column_lengths == 0

    def call(
        self, pairs: tf.Tensor, *logits: tf.Tensor, training: bool = False
    ) -> tf.Tensor:
        sources, items = self.sources, tf.maximum(pairs[:, 1], 0)
        selling = sources.cached("selling", lambda: on_host(sources.corpus.selling))
        popularity, new = (
            tf.gather(selling, items),
            self.new_users(sources, pairs[:, 0]),
        )
        bias = tf.where(new, popularity, self.served_bias(sources, items))
        weight = tf.where(new, self.trust, 1.0)
        total = Scorer((), [weight * s for s in tf.unstack(self.shares)]).total(
            bias, logits
        )
        if not training:  # A pair that is being learnt is in its user's past.
            users, places = tf.unique(pairs[:, 0])
            if matches := self.users_matches(sources, users):
                total += matches.at(places, items)
            floored = sources.cached("floored", lambda: on_host(self.floored()))
            total = tf.where(tf.gather(floored, items), FLOOR, total)
        total = tf.where(pairs[:, 0] < 0, popularity, total)
        # In training a constant 0, so that an unknown item cannot swamp the loss.
        return tf.where(pairs[:, 1] < 0, 0.0 if training else FLOOR, total)[:, None]

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        return keras.KerasTensor((None, 1))
