"""`tfrecs rollback`: an earlier model, with the current item attributes."""

from __future__ import annotations

from pathlib import Path

from tfrecs.serving import versions
from tfrecs.serving.retraining.directory import ModelDirectory, load_model

# The entries of a description that its job wrote, and that an export does not derive.
_JOB_KEYS = (
    "build",
    "passed",
    "verdict",
    "popularity",
    "against_baseline",
    "against_live",
)


def has_other_attributes(live: Path, target: Path) -> bool:
    """Return whether the live version has item attributes that the target may lack."""
    if versions.model_file(live) is None:
        return False
    description = versions.description(live)
    if "item_attributes" not in description:  # Written by a release before 0.4.0.
        return live != target and bool(description.get("rules"))
    attributes = description["item_attributes"]
    return attributes not in (None, versions.description(target).get("item_attributes"))


def publish_with_live_attributes(
    directory: ModelDirectory, live: Path, target: Path
) -> Path:
    """Export the target version's model again, with the live version's attributes."""
    from tfrecs.models import fitting

    try:
        attributes = load_model(live).corpus.tables["item"]
        model = load_model(target)
    except (OSError, ValueError, TypeError) as error:
        raise ValueError(
            f"Version {target.name} cannot be given the current item attributes. {error} "
            "Pass --restore-items to roll back to its own."
        ) from error
    earlier = model.corpus.tables.get("item", attributes.empty("item"))
    fitting.apply_item_table(model, earlier.merge_attributes(attributes))
    description = versions.description(target)
    notes = {key: description[key] for key in _JOB_KEYS if key in description}
    notes["restores"] = versions.get_origin(target)
    return directory.publish(model, description["metrics"], notes)
