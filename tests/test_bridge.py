"""TensorFlow Recommenders. It needs its own process, in which tf.keras is Keras 2."""

import importlib.util
import sys

import pytest

from tests.conftest import python

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow_recommenders"),
    reason="tensorflow-recommenders is not installed",
)


def test_indexes_metrics_towers_and_reranking():
    assert "checked" in python(
        "from tests import bridge_checks", env={"TF_USE_LEGACY_KERAS": "1"}
    )


def test_keras_3_gets_the_remedy():
    code = (
        "import tfrecs\ntry: tfrecs.bridge\nexcept ImportError as error: print(error)"
    )
    assert "TF_USE_LEGACY_KERAS" in python(code, env={"TF_USE_LEGACY_KERAS": "0"})


def test_macos_is_told_how_to_keep_its_tensorflow(monkeypatch):
    importlib.import_module("tfrecs.models.recommender")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(ImportError, match=r"--no-deps .* 'tf-keras==2\.\d+\.\*'"):
        importlib.import_module("tfrecs.bridge")
