"""The line that tells what a fit kept."""

from __future__ import annotations

from typing import Any

from tfrecs.data.graph import SIDES, Side
from tfrecs.layers.graph import judged_graphs
from tfrecs.models import newcomers


def describe(model: Any) -> str:
    """One line on which phases and branches the last fit kept."""
    ran = model.history.history["phase"]
    kept = [name for name, epochs in model.outcome.items() if epochs == 0]
    undone = [name for name, epochs in model.outcome.items() if epochs is None]
    kept += [
        f"{n} ({ran.count(n)} epochs)" for n in dict.fromkeys(ran) if n not in undone
    ]
    shares = model.head.shares.numpy()
    branches = [
        f"{type(branch.interaction).__name__} {'on' if share else 'off'}"
        + f" at {share:.0%}" * bool(0 < share < 1)
        for branch, share in zip(model.branches, shares, strict=True)
    ]
    if any(branch.user.recency for branch in model.branches):
        branches.append(f"recency {'on' if model.recency else 'off'}")
    branches += [
        f"graph {'on' if g.uses_facts else 'off'}"
        for g in judged_graphs(model.branches)
    ]
    terms = [f"{t.label} {'on' if t.on else 'off'}" for t in model.head.terms]
    told = f" Terms: {', '.join(terms)}." * bool(terms)
    told += "".join(
        f" {_verdict(model, side)}" for side in SIDES if side in model.head.described
    )
    lost = f" Undone for want of a gain: {', '.join(undone)}." * bool(undone)
    return f"Kept: {', '.join(kept)}.{lost} Branches: {', '.join(branches)}.{told}"


def _verdict(model: Any, side: Side) -> str:
    if newcomers.feature_towers(model.branches, side)[0].is_on(side):
        return f"The {side} table is on."
    if side == "user" and not model.head.trust.numpy():
        return "The user table does not help on validation, and is not used."
    return f"The {side} table does not help on validation, and serves new {side}s only."
