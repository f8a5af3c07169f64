"""Run by test_bridge.py with TF_USE_LEGACY_KERAS=1."""

import importlib.util
import tempfile

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_recommenders as tfrs

import tfrecs
from tests.conftest import shop, trained
from tfrecs import bridge

train, test = shop()
model, held, user = trained("CFNetRL"), test.to_frame(), train.users[0]
users, items = tf.constant(list(held.user)), tf.constant(list(held.item))


def texts(tensor):
    return [word.decode() for word in tensor.numpy()]


index = bridge.brute_force(model, k=10)
logits, found = index(tf.constant([user, "stranger"]))
expected = model.recommend(user, exclude_seen=False)
assert texts(found[0]) == list(expected.item)
np.testing.assert_allclose(tf.sigmoid(logits[0]), expected.score, atol=1e-5)
assert texts(found[1]) == list(model.recommend(history=[]).item)
if importlib.util.find_spec("scann"):
    _, found = bridge.scann(model, num_reordering_candidates=50)(tf.constant([user]))
    assert len(set(texts(found[0])) & set(expected.item)) >= 8

# FactorizedTopK ranks among all items, seen ones too.
user_tower, item_tower = bridge.towers(model)
metric = bridge.factorized_top_k(model, ks=[10])
metric.update_state(user_tower(users), item_tower(items), true_candidate_ids=items)
ours = tfrecs.evaluate(model, test, candidates=[train.items] * len(test))["hr@10"]
assert ours > 0 and float(metric.result()[0]) == pytest.approx(ours)


class Retriever(tfrs.Model):
    def __init__(self):
        super().__init__()
        self.user_tower, self.item_tower, self.task = (
            user_tower,
            item_tower,
            tfrs.tasks.Retrieval(),
        )

    def compute_loss(self, rows, training=False):
        return self.task(self.user_tower(rows[0]), self.item_tower(rows[1]))


retriever = Retriever()
retriever.compile(optimizer=tf.keras.optimizers.Adagrad(0.05))
losses = retriever.fit(
    tf.data.Dataset.from_tensors((users, items)), epochs=3, verbose=0
).history["loss"]
assert losses[-1] < losses[0]

neumf = trained("NeuMF")
reranked = bridge.rerank(neumf, index, [user], k=5, candidates=len(train.items))
assert list(reranked.item) == list(neumf.recommend(user, 5).item)
with pytest.raises(ValueError, match="not an inner product"):
    bridge.brute_force(trained("MLP"))
with tempfile.TemporaryDirectory() as folder:
    assert tfrecs.export(neumf, folder).name == "1"
print("checked")
