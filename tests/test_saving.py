"""The saved format."""

import json
import zipfile

import h5py
import pytest

import tfrecs
from tests.conftest import build, python, table, trained

LOAD = """
import sys
{imports}
print(*keras.saving.load_model(sys.argv[1]).recommend(sys.argv[2]).item)
"""


@pytest.mark.xdist_group("KNI")
@pytest.mark.parametrize("imports", ["import tfrecs, keras", "import keras, tfrecs"])
def test_keras_opens_a_model_in_a_new_process(imports, train, tmp_path):
    model, path, user = trained("KNI"), tmp_path / "model.keras", train.users[0]
    model.save(path)
    printed = python(LOAD.format(imports=imports), path, user)
    assert printed.split() == list(model.recommend(user).item)


def test_ids_are_restored_with_the_weights(tmp_path):
    tfrecs.Popularity(table(("u", "a"), ("v", "b"))).save_weights(
        tmp_path / "m.weights.h5"
    )
    other = tfrecs.Popularity(table(("x", "c"), ("y", "d")))
    other.predict({"user": ["u"], "item": ["b"]}, verbose=0)
    other.load_weights(tmp_path / "m.weights.h5")
    assert list(other.recommend("u").item) == ["b"]
    assert other.predict({"user": ["u"], "item": ["b"]}, verbose=0)[
        0, 0
    ] == pytest.approx(0.5)


def test_an_untrained_model_stays_untrained(tmp_path):
    build("MF").save(tmp_path / "model.keras")
    assert not tfrecs.load(tmp_path / "model.keras").is_trained()


def test_files_that_cannot_be_opened_say_why(tmp_path):
    trained("Popularity").save(tmp_path / "model.keras")
    with zipfile.ZipFile(tmp_path / "model.keras") as file:
        config = json.loads(file.read("config.json"))
    config["config"]["format_version"] += 1
    with zipfile.ZipFile(tmp_path / "newer.keras", "w") as file:
        file.writestr("config.json", json.dumps(config))
    with pytest.raises(ValueError, match="Upgrade tfrecs"):
        tfrecs.load(tmp_path / "newer.keras")
    (tmp_path / "cut.keras").write_bytes((tmp_path / "model.keras").read_bytes()[:500])
    with pytest.raises(ValueError, match=r"not a whole \.keras file"):
        tfrecs.load(tmp_path / "cut.keras")


def layout(path):
    """The config without its values, and the name and rank of every array."""

    def keys(value, prefix):
        if isinstance(value, list):
            return {key for each in value for key in keys(each, prefix)}
        if isinstance(value, dict):
            kind = value.get("class_name", "")
            inner = value["config"] if kind else value
            return {
                key
                for name in inner
                for key in keys(inner[name], f"{prefix}{kind}.{name}")
            }
        return {prefix}

    arrays = set()
    with (
        zipfile.ZipFile(path) as file,
        h5py.File(file.open("model.weights.h5")) as weights,
    ):
        assert sorted(file.namelist()) == [
            "config.json",
            "metadata.json",
            "model.weights.h5",
        ]
        weights.visititems(
            lambda name, node: (
                arrays.add(f"{name} {node.ndim}") if hasattr(node, "ndim") else None
            )
        )
        return arrays | keys(json.loads(file.read("config.json"))["config"], "config")


def test_format_3_has_not_changed(request, tmp_path):
    """If this fails, raise FORMAT_VERSION and migrate older files."""
    found = set()
    for name, options in [
        ("NeuMF", {}),
        ("SeqCFNet", {}),
        ("MF", {"items": tfrecs.datasets.synthetic_items()}),
        ("DMF", {"item_tower": "both"}),
        ("KNI", {"encoder": "gat", "attention": "bi"}),
    ]:
        build(name, **options).save(tmp_path / "model.keras")
        found |= {f"{name} {line}" for line in layout(tmp_path / "model.keras")}
    assert (
        sorted(found) == request.path.with_name("format_3.txt").read_text().splitlines()
    )
