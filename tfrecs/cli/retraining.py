"""The commands that change what is served: `train`, `update` and `rollback`."""

from __future__ import annotations

import sys
from argparse import Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tfrecs
from tfrecs.cli import inputs
from tfrecs.cli.arguments import format_update_options
from tfrecs.serving import versions
from tfrecs.serving.commands import format_command
from tfrecs.serving.retraining import pending_feeds
from tfrecs.serving.retraining import rollback as rollback_job
from tfrecs.serving.retraining.directory import ModelDirectory
from tfrecs.serving.retraining.gate import Candidate
from tfrecs.serving.retraining.live_version import LiveVersion
from tfrecs.serving.retraining.options import BuildOptions, JobOptions

if TYPE_CHECKING:
    from tfrecs.models.recommender import Recommender

Results = dict[str, Any]


def _get_job_options(options: Namespace) -> JobOptions:
    return JobOptions(
        k=options.k,
        verbose=1 if sys.stdout.isatty() else 2,
        force=options.force,
        epochs=options.epochs,
        checkpoint=getattr(options, "checkpoint", None),
    )


def train(
    options: Namespace,
    log: tfrecs.Interactions | None = None,
    items: tfrecs.ItemTable | None = None,
) -> Results:
    """Run `tfrecs train`. `log` and `items` replace the files that `options` names."""
    if options.save and options.save.suffix != ".keras":
        raise ValueError(
            f"--save takes a name that ends in .keras, not {options.save}."
        )
    default_path = Path("saved_models", (options.model or "auto").lower())
    directory = ModelDirectory(options.out or default_path)
    if directory.find_live_version() is None:
        # Locking creates the directory, which a run that fails should not leave behind.
        candidate, build_options = _train_candidate(None, options, log, items)
        with directory.lock():
            if directory.find_live_version() is None:
                return _finish_training(directory, candidate, build_options, options)
        print(
            "Another job published a first version meanwhile. Starting again from it."
        )
    with directory.lock():
        candidate, build_options = _train_candidate(directory, options, log, items)
        return _finish_training(directory, candidate, build_options, options)


def _train_candidate(
    directory: ModelDirectory | None,
    options: Namespace,
    log: tfrecs.Interactions | None,
    items: tfrecs.ItemTable | None,
) -> tuple[Candidate, BuildOptions]:
    live = None
    recorded_reading = None
    inherited_build = None
    if directory is not None:
        live = LiveVersion(
            directory.get_description(),
            directory.get_build_options(),
            _try_load_live_model(directory),
            is_inherited=not options.reset,
        )
        if live.is_inherited:
            recorded_reading = directory.get_read_options()
            inherited_build = live.build_options
    inherited_corpus = None if live is None else live.inherited_corpus
    requested_build = BuildOptions(
        model=options.model,
        model_options=dict(options.set),
        seed=options.seed,
        epochs=options.epochs,
        attributes=options.attributes,
        has_graph_file=True if options.knowledge else None,
    )
    build_options = requested_build.inherit(inherited_build or BuildOptions())
    if inherited_build is not None:
        print(f"Build options, with the recorded ones: {build_options.to_dict()}")
    if log is None:
        log = inputs.read_rows(options, recorded_reading, "train", inherited_corpus)
    tables = inputs.read_tables(options, inherited_corpus, recorded_reading)
    inputs.check_graph_options(options, [build_options.model])
    items = items or tables.items
    if items is not None and build_options.attributes and not options.attributes:
        items = items.select_present(build_options.attributes)
    split = inputs.split_rows(log, options, build_options.seed or 0)

    inputs.load_tensorflow()
    from tfrecs.serving.retraining.train import TrainJob

    tables = replace(tables, items=items)
    job = TrainJob(log, tables, build_options, _get_job_options(options), live)
    return job.run(split), build_options


def _try_load_live_model(directory: ModelDirectory) -> Recommender | None:
    """A live model that cannot be loaded must not stop a new one from replacing it."""
    try:
        return inputs.load_model(directory.path)
    except (OSError, ValueError, TypeError) as error:
        print(f"The live model cannot be loaded: {error}")
        return None


def _finish_training(
    directory: ModelDirectory,
    candidate: Candidate,
    build_options: BuildOptions,
    options: Namespace,
) -> Results:
    if candidate.model is None:
        name, *arguments = options.arguments
        command = format_command(["tfrecs", name, "--force", *arguments])
        return _refuse(candidate, "To publish it all the same, run:", command)
    results = _publish(directory, candidate, build_options, options)
    if options.save:
        candidate.model.save(options.save)
        print(f"Saved a copy to {options.save}")
    return results


def update(options: Namespace) -> Results:
    directory = ModelDirectory(options.folder)
    if not options.files and (options.users or options.knowledge or not options.items):
        raise ValueError("Pass a file of new rows, or --items alone.")
    versions.version_folder(directory.path)  # Raises if there is no version to update.
    if not options.files:
        with directory.lock():
            return _update_items(directory, options)
    format_retry = partial(_format_update_command, directory, options)
    feed = pending_feeds.save_feed(directory.path, options.files, format_retry)
    try:
        with directory.lock():
            results = _apply_feed(directory, feed, options)
    except BaseException as error:
        feed.keep(str(error) or type(error).__name__)
        error.add_note(f"The feed is kept. To try it again, run:\n{feed.command}")
        raise
    pending_count = len(pending_feeds.list_pending_feeds(directory.path))
    if pending_count and "error" not in results:
        print(
            f"{pending_count} other feed(s) are unpublished. tfrecs inspect lists them."
        )
    return results


def _format_update_command(
    directory: ModelDirectory, options: Namespace, paths: list[Path]
) -> str:
    """The command omits `--items`: by the time it is run, the table may be out of date."""
    positional = [str(path.absolute()) for path in (directory.path, *paths)]
    return format_command(
        ["tfrecs", "update", *positional, *format_update_options(options)]
    )


def _apply_feed(
    directory: ModelDirectory, feed: pending_feeds.PendingFeed, options: Namespace
) -> Results:
    model = inputs.load_model(directory.path)
    from tfrecs.serving.retraining.update import update_model

    recorded = model.corpus.read_options
    inputs.check_graph_options(options, [type(model).__name__])
    rows = inputs.read_rows(options, recorded, "update", model.corpus, feed.paths)
    tables = inputs.read_tables(options, model.corpus, recorded)
    candidate = update_model(model, rows, tables, _get_job_options(options))
    if candidate.model is not None:
        results = _publish(directory, candidate, directory.get_build_options(), options)
        feed.remove()
        return results
    # Stock must stay current, whatever becomes of the feed.
    item_results = _update_items(directory, options) if options.items else {}
    if candidate.gate.passed:
        feed.remove()
        if not item_results:
            print("There is nothing to publish.")
        return item_results or {"published": False, "passed": True}
    command = f"{feed.command} --force"
    replace(feed, command=command).keep(str(candidate.gate))
    remedy = f"The feed is kept in {feed.directory}. To apply it all the same, run:"
    results = {"kept": feed.paths}
    if "version" in item_results:
        results["item_table_version"] = item_results["version"]
        remedy = f"The item table alone is version {item_results['version']}. {remedy}"
    return results | _refuse(candidate, remedy, command)


def _update_items(directory: ModelDirectory, options: Namespace) -> Results:
    model = inputs.load_model(directory.path)
    from tfrecs.serving.retraining.update import update_items

    table = inputs.read_table(options, "item", model.corpus, model.corpus.read_options)
    assert table is not None
    candidate = update_items(model, table, directory.get_description(), options.force)
    if candidate.model is None:
        name, *arguments = options.arguments
        command = format_command(["tfrecs", name, *arguments, "--force"])
        return _refuse(candidate, "To apply the table all the same, run:", command)
    return _publish(directory, candidate, directory.get_build_options(), options)


def rollback(options: Namespace) -> Results:
    directory = ModelDirectory(options.folder)
    versions.version_folder(directory.path)  # Raises if there is no version.
    with directory.lock():
        live = versions.version_folder(directory.path)
        target = versions.find_rollback_target(directory.path, options.to)
        if options.restore_items or not rollback_job.has_other_attributes(live, target):
            version = versions.publish_copy(target)
            difference = ""
        else:
            inputs.load_tensorflow()
            version = rollback_job.publish_with_live_attributes(directory, live, target)
            difference = " with the current item attributes"
        origin = versions.get_origin(version)
        print(
            f"Version {version.name} is live, and is a copy of version {origin}{difference}"
        )
        return {"published": True, "restores": origin} | _prune(version, options)


def _refuse(candidate: Candidate, remedy: str, command: str) -> Results:
    return {
        "published": False,
        **candidate.gate.to_dict(),
        "metrics": candidate.metrics,
        "command": command,
        "error": f"Not published. {candidate.gate} {remedy}\n{command}",
    }


def _publish(
    directory: ModelDirectory,
    candidate: Candidate,
    build_options: BuildOptions | None,
    options: Namespace,
) -> Results:
    assert candidate.model is not None
    notes = candidate.gate.to_dict()
    build = None if build_options is None else build_options.to_dict()
    version = directory.publish(
        candidate.model, candidate.metrics, notes | {"build": build}
    )
    print(f"The model itself is {versions.model_file(version)}")
    results = {"published": True, **notes, "metrics": candidate.metrics}
    return results | _prune(version, options)


def _prune(version: Path, options: Namespace) -> Results:
    removed = versions.prune(version.parent, options.keep) if options.keep else []
    if removed:
        print(f"Removed version(s) {', '.join(map(str, removed))}")
    return {"version": int(version.name), "folder": version, "removed": removed}
