"""One function for each command. Each prints for a person, and returns what `--json` gives."""

from __future__ import annotations

import json
import sys
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

import tfrecs
from tfrecs.cli import inputs
from tfrecs.cli.arguments import parse_arguments
from tfrecs.cli.retraining import Results, rollback, train, update
from tfrecs.io import tables
from tfrecs.serving import versions
from tfrecs.serving.retraining.directory import STATE_KEYS
from tfrecs.serving.retraining.pending_feeds import list_pending_feeds

__all__ = ["rollback", "train", "update"]


def demo(options: Namespace) -> Results:
    data = tfrecs.datasets.synthetic_orders()
    k = f"--k={options.k}"
    print(f"Generated synthetic data, with no real people or products: {data}")
    arguments = ["train", "-", f"--out={options.out}", k, "--force", "--reset"]
    products = tfrecs.ItemTable(tfrecs.datasets.synthetic_items())
    results = train(parse_arguments(arguments), data, products)
    print(f"\nThe export's answer for {data.users[0]}:")
    arguments = ["query", f"--user={data.users[0]}", k, "--", str(options.out)]
    return results | {"answer": query(parse_arguments(arguments))}


def compare(options: Namespace) -> Results:
    data = inputs.read_rows(options)
    models = [name for group in options.models or [] for name in group]
    inputs.check_graph_options(options, models)
    attributes = inputs.read_tables(options)
    titles = attributes.items
    if options.report and options.attributes:  # They may leave out the title column.
        all_columns = Namespace(**vars(options) | {"attributes": None})
        titles = inputs.read_table(all_columns, "item")
    seed = options.seed or 0
    split = inputs.split_rows(data, options, seed)
    assert split is not None
    inputs.load_tensorflow()
    from tfrecs.serving.retraining.model_builder import build_item_graph

    knowledge = attributes.knowledge
    if "KNI" in models and knowledge is None:
        knowledge = build_item_graph(attributes.items, bool(options.attributes))
    comparison = tfrecs.compare(
        split.train,
        models or None,
        test=split.test,
        items=attributes.items,
        users=attributes.users,
        knowledge=knowledge,
        k=options.k,
        exclude_seen=options.exclude_seen,
        seed=seed,
        verbose=True,
    )
    print(f"\n{comparison}")
    comparison.notes.insert(0, split.description)
    if options.report:
        print(f"Wrote {comparison.to_html(options.report, titles)}")
    table = comparison.table.to_dict("index")
    return {"models": table, "verdict": comparison.verdict, "notes": comparison.notes}


def evaluate(options: Namespace) -> Results:
    protocol = {
        name: getattr(options, name) for name in ("negatives", "exclude_seen", "cart")
    }
    path = options.model.expanduser()
    if path.is_file() and path.suffix != ".keras":
        results = {path.name: _evaluate_lists(path, options, protocol)}
    elif options.train:
        raise ValueError("--train is for lists. A model knows its rows; leave it out.")
    else:
        model = inputs.load_model(path)
        from tfrecs.evaluation.summary import evaluate_with_popularity

        corpus = model.corpus
        test = inputs.read_rows(options, corpus.read_options, "evaluate", corpus)
        results = evaluate_with_popularity(model, test, options.k, **protocol)
    from tfrecs.evaluation.summary import format_metrics

    print(format_metrics(results))
    return {"models": results}


def _evaluate_lists(path: Path, options: Namespace, protocol: dict[str, Any]) -> Any:
    """Score a table of user, item, and rank or score."""
    encoding = options.encoding or "utf-8"
    lists, _ = tables.whole(path, ["rank", "position"], encoding=encoding)
    test = inputs.read_rows(options, purpose="evaluate")
    train_rows = None
    if options.train:
        train_rows = inputs.read_rows(options, purpose="evaluate", paths=options.train)
    inputs.load_tensorflow()
    return tfrecs.evaluate(lists, test, options.k, train=train_rows, **protocol)


def recommend(options: Namespace) -> Results:
    from tfrecs.evaluation import bulk
    from tfrecs.io import output

    model = inputs.load_model(options.model)
    attributes = model.corpus.tables.get("item")
    column_names = [] if attributes is None else list(attributes.schema.column_types)
    frames = bulk.batches(
        model,
        options.users,
        options.k,
        exclude_seen=options.exclude_seen,
        titles=options.titles,
        **inputs.get_filters(options, column_names),
    )
    if options.out:
        output.write(frames, options.out)
    elif options.json:
        return {"lists": frames}
    else:
        output.write_csv(frames, sys.stdout)
    return {"file": options.out}


def query(options: Namespace) -> Results:
    inputs.load_tensorflow()
    names = (
        "user",
        "item",
        "history",
        "basket",
        "like",
        "exclude",
        "candidates",
        "exclude_seen",
    )
    exported = tfrecs.serving.Export(options.export, once=True)
    request = {name: getattr(options, name) for name in names}
    request |= inputs.get_filters(options, exported.description.get("rules", []))
    answer = exported.ask(k=options.k, **request)
    print(json.dumps(answer, ensure_ascii=False))
    if answer.get("ignored"):
        warnings.warn(
            f"{answer['ignored']} unknown item(s) or --without value(s) had no effect.",
            stacklevel=1,
        )
    return answer


def inspect(options: Namespace) -> Results:
    inputs.load_tensorflow()
    exported = tfrecs.serving.Export(options.export, once=True)
    print(exported.folder)
    for name, parts in exported.signatures.items():
        print(f"\n{name}")
        for part, tensors in parts.items():
            print(
                f"  {part + ':':9}{', '.join(f'{n} {kind}' for n, kind in tensors.items())}"
            )
    description = exported.description
    state = {key: description.get(key) for key in STATE_KEYS}
    details = {key: value for key, value in description.items() if key not in state}
    print(f"\n{json.dumps(details, indent=2)}\n")
    for key, value in state.items():
        text = (
            "none recorded" if value is None else json.dumps(value, ensure_ascii=False)
        )
        print(f"{key.replace('_', ' ').capitalize()}: {text}")
    print()
    summaries = versions.listing(exported.folder.parent)
    for summary in summaries:
        print(_format_version(summary, is_live=summary is summaries[-1]))
    feeds = list_pending_feeds(exported.folder.parent)
    for feed in feeds:
        reason = feed["reason"] or "Its job is running, or was killed."
        print(
            f"\nUnpublished feed {feed['directory'].name}: {reason}\n{feed['command']}"
        )
    return {
        "folder": exported.folder,
        "signatures": exported.signatures,
        "description": description,
        "state": state,
        "versions": summaries,
        "pending_feeds": feeds,
    }


def _format_version(summary: dict[str, Any], is_live: bool) -> str:
    metrics = pd.Series(summary["metrics"], dtype=float).filter(regex="^(ndcg|recall)@")
    parts = [summary["model"], summary["created"]]
    if summary["restores"]:
        parts.append(f"a copy of {summary['restores']}")
    parts += [f"{name} {value:.4f}" for name, value in metrics.items()]
    label = f"Version {summary['version']}" + (" (live)" if is_live else "")
    return f"{label}: {', '.join(parts)}. {summary['verdict'] or ''}".strip()
