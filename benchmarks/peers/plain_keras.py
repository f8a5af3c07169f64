"""The papers' recipes in plain Keras: 4 negatives a positive, batches of 256, Adam."""

from __future__ import annotations

from collections.abc import Iterator

import keras
import numpy as np
from keras import layers

from benchmarks.peers import Job, Predictor

BATCH = 256
DENSE_SHARE = 50  # Dense CFNet is timed on a fiftieth of an epoch at a time.


def _relu_layers(vectors, widths: list[int]):
    return keras.Sequential([layers.Dense(width, "relu") for width in widths])(vectors)


def _model(ids, logits, optimizer) -> keras.Model:
    model = keras.Model(ids, logits)
    model.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True))
    return model


def _ids() -> list:
    return [keras.Input((), dtype="int32") for _ in range(2)]


def _epoch(job: Job, model: keras.Model, parts: int = 1) -> Iterator[Predictor]:
    rng, seen = np.random.default_rng(0), job.matrix().toarray() > 0
    owners = np.tile(job.users, 5)
    labels = np.arange(len(owners)) < len(job.users)
    drawn = np.resize(job.items, len(owners))
    while (clash := seen[owners, drawn] & ~labels).any():
        drawn[clash] = rng.integers(job.shape[1], size=clash.sum())
    for rows in np.array_split(rng.permutation(len(owners)), parts):
        pairs = [owners[rows], drawn[rows]]
        model.fit(pairs, labels[rows], BATCH, verbose=0, shuffle=False)
        yield lambda u, i: model.predict_on_batch([u, i])[:, 0]


def neumf(job: Job) -> Iterator[Predictor]:
    """One epoch each of GMF and MLP with Adam, and of the two fused with SGD."""
    ids = _ids()

    def vectors(width: int) -> list:
        return [
            layers.Embedding(n, width)(rows)
            for n, rows in zip(job.shape, ids, strict=True)
        ]

    gmf = layers.Dense(1)(layers.Multiply()(vectors(64)))
    mlp = layers.Dense(1)(_relu_layers(layers.Concatenate()(vectors(128)), [128, 64]))
    fused = layers.Average()([gmf, mlp])
    stages = (gmf, "adam"), (mlp, "adam"), (fused, keras.optimizers.SGD(1e-4))
    for logits, optimizer in stages:
        (predict,) = _epoch(job, _model(ids, logits, optimizer))
    yield predict


def cfnet(job: Job) -> Iterator[Predictor]:
    ids, matrix = _ids(), job.matrix().toarray()
    row, column = (
        layers.Embedding(*table.shape, weights=[table], trainable=False)(rows)
        for table, rows in zip((matrix, matrix.T), ids, strict=True)
    )
    towers = [
        _relu_layers(layers.Dense(width)(x), [64])
        for x, width in ((row, 512), (column, 1024))
    ]
    projected = layers.Concatenate()(
        [layers.Dense(256)(row), layers.Dense(256)(column)]
    )
    joined = layers.Concatenate()(
        [layers.Multiply()(towers), _relu_layers(projected, [256, 128, 64])]
    )
    return _epoch(job, _model(ids, layers.Dense(1)(joined), "adam"), DENSE_SHARE)
