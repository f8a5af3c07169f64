"""What users do to a model between its construction and its export."""

import dataclasses
import os
import stat
import uuid

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrecs
from tests.conftest import (
    build,
    each_model,
    exhaustive,
    python,
    served_list,
    table,
    trained,
)
from tfrecs import layers


def ndcg(model, test):
    return tfrecs.evaluate(model, test)["ndcg@10"]


def copy_of(name, folder):
    trained(name).save(folder / "model.keras")
    return tfrecs.load(folder / "model.keras")


def interrupt(*arguments, **logs):
    raise KeyboardInterrupt


@each_model(["MF", "CFNetRL"], usually=["MF"])
def test_a_changed_row_shows_in_every_answer(name, train, tmp_path):
    model, user = copy_of(name, tmp_path), train.users[1]
    best = model.recommend(user, 1)
    (row,) = model.corpus.item_ids.rows(best.item)
    weight = model.branches[0].item.table.value
    weight.scatter_nd_update([[row]], [-weight[row]])
    score = model.predict(best, verbose=0)[0, 0]
    assert score < best.score[0] and model.recommend(user, 1).item[0] != best.item[0]
    assert model.score(user, best.item)[0] == pytest.approx(score, abs=1e-6)
    served = tfrecs.serving.Export(
        model.export(tmp_path / "out", format="tf_saved_model")
    )
    assert served.ask(user=user, item=best.item[0])["scores"] == pytest.approx(
        score, abs=1e-6
    )


def test_fit_takes_the_new_ratings_and_counts_of_the_same_pairs():
    def rows(rating, repeats):
        return table(
            *[("u", "a", rating)] * repeats, ("v", "b", 1), columns="user item rating"
        )

    model = tfrecs.CFNetRL(rows(5, 1), width=2, entries="rating")
    for rating, repeats in [(5, 1), (2, 1), (2, 3)]:
        model.fit(rows(rating, repeats), epochs=1, verbose=0)
        histories = model.corpus.histories
        assert (histories.ratings[0], histories.counts[0]) == (rating, repeats)


def test_update_places_rows_by_their_times_also_after_saving(tmp_path):
    def rows(*days):
        dated = [("u", f"day {day}", pd.Timestamp(2024, 1, day)) for day in days]
        return table(*dated, columns="user item time")

    tfrecs.Popularity(rows(2, 4)).save(tmp_path / "model.keras")
    model = tfrecs.load(tmp_path / "model.keras").update(rows(5, 3, 1))
    assert model.history_of("u") == [f"day {day}" for day in range(1, 6)]
    assert model.update(table(("u", "day 2"))).history_of("u")[-1] == "day 2"
    model.fit(rows(4, 3))
    assert model.history_of("u") == ["day 3", "day 4"]


def test_a_failed_update_leaves_the_model_as_it_was_and_resumes(train, tmp_path):
    model = copy_of("MF", tmp_path)
    stop, rows = (
        keras.callbacks.LambdaCallback(on_epoch_end=interrupt),
        table(("new", "novelty")),
    )
    with pytest.raises(KeyboardInterrupt):
        model.update(rows, callbacks=[stop], verbose=0, checkpoint=tmp_path)
    assert model.trained and model.history_of("new") == []
    pd.testing.assert_frame_equal(
        *(m.recommend(train.users) for m in (model, trained("MF")))
    )
    model.update(rows, verbose=0, checkpoint=tmp_path)
    whole = copy_of("MF", tmp_path).update(rows, verbose=0)
    assert all(map(np.array_equal, model.get_weights(), whole.get_weights()))


@each_model(["MLP", "CFNet"], usually=["CFNet"])
def test_early_stopping_ends_a_search_and_not_the_fit(name, train, test):
    model = build(name)
    stopper = keras.callbacks.EarlyStopping(
        "val_ndcg", mode="max", patience=3, restore_best_weights=True
    )
    history = pd.DataFrame(model.fit(train, callbacks=[stopper], verbose=0).history)
    assert set(history.phase) == set(trained(name).history.history["phase"])
    assert history.val_ndcg.notna().equals(history.phase.str.endswith("search"))
    assert ndcg(model, test) > 0.9 * ndcg(trained(name), test)


@pytest.mark.parametrize("stream", [False, True])
def test_an_interruption_in_the_first_epoch_leaves_it_untrained(
    stream, train, tmp_path
):
    model, rows = build("MF"), tfrecs.pipelines.pairs(train) if stream else train
    for moment in ("on_train_batch_end", "on_epoch_end"):
        with pytest.raises(ValueError, match="untrained"):
            tfrecs.export(model, tmp_path)
        with pytest.raises(KeyboardInterrupt):
            model.fit(
                rows,
                verbose=0,
                callbacks=[keras.callbacks.LambdaCallback(**{moment: interrupt})],
            )
    assert model.trained


def test_mixed_precision_learns(train, test):
    keras.config.set_dtype_policy("mixed_float16")
    try:
        model = build("MF")
        model.recipe = dataclasses.replace(model.recipe, solved=False)
        model.compile(keras.optimizers.SGD(30.0))
    finally:
        keras.config.set_dtype_policy("float32")
    plain = build("MF")
    plain.recipe = model.recipe
    plain.compile(keras.optimizers.SGD(30.0))
    for each in (model, plain):
        each.fit(train, epochs=2, verbose=0)
    assert isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer)
    for mine, theirs in zip(model.get_weights(), plain.get_weights(), strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-4)


def test_a_moving_average_of_the_weights_is_applied(train):
    moved = []
    for use_ema in (False, True):
        model = build("MF")
        start = model.head.offset.numpy()
        model.compile(keras.optimizers.Adam(0.01, use_ema=use_ema, ema_momentum=0.999))
        model.fit(train, epochs=2, verbose=0)
        moved.append(abs(model.head.offset.numpy() - start)[0])
    assert moved[1] < 0.3 * moved[0]


def test_a_checkpoint_refuses_another_optimiser_and_names_damage(train, tmp_path):
    def fit(optimizer, **options):
        model = build("MF")
        model.compile(optimizer)
        return model.fit(train, epochs=3, verbose=0, checkpoint=tmp_path, **options)

    stop = [keras.callbacks.LambdaCallback(on_epoch_end=interrupt)]
    with pytest.raises(KeyboardInterrupt):
        fit(keras.optimizers.Adam(0.01), callbacks=stop)
    for other in (keras.optimizers.Adam(0.02), keras.optimizers.SGD(0.01)):
        with pytest.raises(ValueError, match="other data or settings"):
            fit(other)
    (file,) = tmp_path.iterdir()
    whole = file.read_bytes()
    file.write_bytes(whole[:1000])
    with pytest.raises(ValueError, match=r"checkpoint\.npz is damaged\. Delete it"):
        fit(keras.optimizers.Adam(0.01))
    file.write_bytes(whole)
    assert fit(keras.optimizers.Adam(0.01)).history["loss"] == pytest.approx(
        fit(keras.optimizers.Adam(0.01)).history["loss"]
    )


def test_a_damaged_model_file_is_named(tmp_path):
    trained("Popularity").save(path := tmp_path / "model.keras")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"model\.keras is not a whole.*copy it again"):
        tfrecs.load(path)


def test_a_stream_of_blocks_trains_on_the_entries_that_are_served(train):
    frame = train.to_frame()
    losses = []
    for ratings in (1, np.arange(len(frame)) % 5 + 1):
        rated = tfrecs.Interactions(frame.assign(rating=ratings))
        model = tfrecs.CFNetRL(rated, width=8, entries="rating")
        stream = tfrecs.pipelines.blocks(rated, users=50)
        losses.append(model.fit(stream, verbose=0).history["loss"])
    assert losses[0] != losses[1]
    users, items = tf.constant([0, 0]), model.corpus.histories.row(0)[[1, 0]]
    found = model.sources.values_at(users, tf.constant(items), "rating")
    assert list(found) == list(model.corpus.histories.ratings[[1, 0]])


@pytest.mark.parametrize("how", ["label", "min_rating"])
def test_an_item_rated_low_is_seen_but_no_positive(how, tmp_path):
    rows = [("u", "a", 5), ("u", "b", 1), ("v", "b", 5), ("v", "c", 5), ("w", "c", 2)]
    frame = pd.DataFrame(rows, columns=["user", "item", "rating"])
    if how == "label":
        data = tfrecs.Interactions(frame.assign(label=frame.rating >= 3))
    else:
        data = tfrecs.read(frame, min_rating=3)
    tfrecs.Popularity(data).save(tmp_path / "model.keras")
    model = tfrecs.load(tmp_path / "model.keras")
    assert model.history_of("u") == ["a"] and list(model.recommend("u").item) == ["c"]
    assert served_list(model, "w") == ["a", "b"]


def test_low_ratings_follow_a_split_in_time():
    rows = [("u", "a", 5, 1), ("u", "b", 1, 2), ("u", "c", 5, 3), ("u", "d", 1, 4)]
    rows += [("v", item, 5, 0) for item in "bcd"]
    data = table(*rows, columns="user item rating time").filter(min_rating=3)
    train, test = data.split_by_time(3)
    model = tfrecs.Popularity(train)
    assert set(model.recommend("u").item) == {"c", "d"}
    assert model.update(test).recommend("u").empty


def test_an_argument_that_would_be_ignored_is_refused(train):
    with pytest.raises(TypeError, match="deny= takes one list"):
        trained("Popularity").recommend(train.users[0], deny={train.users[0]: ["a"]})
    graph = tfrecs.datasets.synthetic_graph()
    with pytest.raises(TypeError, match="argument 'knowledge'"):
        tfrecs.CFNetRL(train, knowledge=graph)
    branch = layers.Branch(layers.IdTower(2), layers.IdTower(2), layers.Dot())
    with pytest.raises(ValueError, match="No tower reads knowledge="):
        tfrecs.Recommender(train, branch, knowledge=graph)
    with pytest.raises(ValueError, match="alpha= weighs"):
        tfrecs.NeuMF(train, alpha=0.3)


def test_a_remote_path_is_refused_and_nothing_is_written(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = trained("Popularity")
    for write in (
        model.save,
        model.export,
        lambda path: build("MF").fit(train, checkpoint=path),
    ):
        with pytest.raises(ValueError, match="not on a local disk"):
            write("gs://bucket/model.keras")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(os.name == "nt", reason="modes and links are POSIX's")
def test_saving_keeps_a_files_mode_and_a_link(tmp_path):
    (real := tmp_path / "real.keras").touch(0o600)
    (link := tmp_path / "link.keras").symlink_to(real)
    trained("Popularity").save(link)
    assert link.is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o600
    assert tfrecs.load(real).trained


def test_keras_habits_work_or_name_the_remedy(train, test):
    model = trained("Popularity")
    assert model.predict(test.to_frame(), 32, 0).shape == (len(test), 1)
    with pytest.raises(TypeError, match=r"tfrecs\.evaluate\(model, test\)"):
        model.evaluate(test)
    with pytest.raises(ValueError, match="Export a tf_saved_model"):
        model.export("out", format="onnx")
    with pytest.raises(TypeError, match=r"Copy it with model\.save"):
        keras.models.clone_model(model)
    clone = tfrecs.MF.from_config(build("MF").get_config())
    with pytest.raises(ValueError, match="has no data"):
        clone.recommend(train.users[0])
    clone.fit(train, verbose=0)
    assert ndcg(clone, test) == ndcg(trained("MF"), test)
    code = "import tfrecs\ntry: tfrecs.MF\nexcept ImportError as error: print(error)"
    assert "KERAS_BACKEND=tensorflow" in python(code, env={"KERAS_BACKEND": "torch"})


@pytest.mark.parametrize(
    "name", [exhaustive("Popularity"), exhaustive("MF"), "CFNetRL"]
)
def test_a_catalogue_of_one_item(name, tmp_path):
    model = build(name, data := table(("u", "a"), ("v", "a")))
    model.fit(data, verbose=0)
    assert model.recommend(history=["a"]).empty
    assert tfrecs.serving.Export(tfrecs.export(model, tmp_path)).ask(user="w")[
        "items"
    ] == ["a"]


def test_uuids_come_back_as_given(tmp_path):
    items = [uuid.UUID(int=number) for number in (1, 2)]
    tfrecs.Popularity(table(("u", items[0]), ("v", items[1]))).save(
        tmp_path / "m.keras"
    )
    assert list(tfrecs.load(tmp_path / "m.keras").recommend("u").item) == items[1:]


@keras.saving.register_keras_serializable("tests")
class StockTower(layers.Tower):
    def __init__(self, width=16, name=None):
        super().__init__(name, width=width)

    def create_weights(self, side, rng):
        self.ids = keras.layers.Embedding(len(self.corpus.ids(side)), self.width)

    def encode(self, features, seed=None):
        return self.ids(features)


def test_towers_of_stock_layers_obey_the_seed_and_live_a_whole_life(
    train, test, tmp_path
):
    def fitted(seed, epochs):
        dense = keras.layers.Dense(16, kernel_regularizer=keras.regularizers.L2(1e-6))
        top = keras.Sequential(
            [keras.layers.Dense(32, "tanh"), keras.layers.Dropout(0.1), dense]
        )
        user = layers.StackedTower(layers.HistoryTower(32), top)
        model = tfrecs.Recommender(
            train, layers.Branch(user, StockTower(), layers.Dot()), seed=seed
        )
        model.fit(train, epochs=epochs, verbose=0)
        return model

    first, again, other = (fitted(seed, 1).get_weights() for seed in (0, 0, 1))
    assert all(map(np.array_equal, first, again)) and not all(
        map(np.array_equal, first, other)
    )
    fitted(0, 15).save(tmp_path / "model.keras")
    model = tfrecs.load(tmp_path / "model.keras")
    model.update(table(("new", "novelty")), epochs=1, verbose=0)
    assert len(model.weights) == len(first)
    assert ndcg(model, test) > 1.5 * ndcg(trained("Popularity"), test)
    served = tfrecs.serving.Export(tfrecs.export(model, tmp_path))
    assert served.ask(history=["novelty"])["items"] == list(model.recommend("new").item)
