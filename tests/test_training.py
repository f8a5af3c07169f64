"""The schedule, and `fit` as a Keras user knows it."""

import itertools
import math
import re
from dataclasses import replace
from types import SimpleNamespace

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

import tfrecs
from tests.conftest import build, each_model, exhaustive, python, table, trained
from tfrecs import layers
from tfrecs.data.histories import Histories
from tfrecs.models import visit_recipe
from tfrecs.pipelines.sparse import Sources
from tfrecs.training import TrainingDiverged, listeners, solving
from tfrecs.training.steps import Job, Step
from tfrecs.training.validation import cut_validation


def ndcg(model, test):
    return tfrecs.evaluate(model, test)["ndcg@10"]


def assert_same_weights(one, other):
    for mine, theirs in zip(one.get_weights(), other.get_weights(), strict=True):
        np.testing.assert_array_equal(mine, theirs)


def at_epoch(number, action):
    def end(epoch, logs):
        if epoch == number:
            action()

    return keras.callbacks.LambdaCallback(on_epoch_end=end)


@each_model(["MF", "CFNet", "SeqCFNet", "KNI"])
def test_an_interrupted_fit_resumes_to_the_same_weights(name, train, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    whole = trained(name).history.history["loss"]
    interrupted = build(name)
    for stop in (2, len(whole) * 2 // 3):
        with pytest.raises(KeyboardInterrupt):
            interrupted.fit(
                train,
                verbose=0,
                checkpoint=tmp_path,
                callbacks=[at_epoch(stop, interrupt)],
            )
    with pytest.raises(ValueError, match="other data or settings"):
        build(name, seed=1).fit(train, checkpoint=tmp_path)
    model, begun = build(name), []
    watcher = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, _: begun.append(epoch)
    )
    backup = keras.callbacks.BackupAndRestore(str(tmp_path))
    assert (
        model.fit(train, verbose=0, callbacks=[watcher, backup]).history["loss"]
        == whole
    )
    assert begun[0] == stop + 1 and not list(tmp_path.iterdir())
    assert_same_weights(model, trained(name))


def test_epochs_fix_the_length_and_seeds_differ(train, capsys):
    history = build("NeuMF").fit(train, epochs=4).history
    assert list(history) == ["loss", "phase"] and len(history["loss"]) == 4
    assert "Epoch 4/4" in capsys.readouterr().out
    assert build("NeuMF", seed=1).fit(train, epochs=4, verbose=0).history != history


def test_progress_names_no_total_when_validation_decides_it(train, capsys):
    build("MF").fit(train)
    printed = capsys.readouterr().out
    assert "Epoch 1\n" in printed
    assert printed.splitlines()[-1].startswith("Kept: solve, main search")


def test_a_long_fit_tells_the_time_left(train, capsys, monkeypatch):
    seconds = [0]
    monkeypatch.setattr(
        listeners, "time", SimpleNamespace(monotonic=lambda: seconds[0])
    )
    slow = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: seconds.append(seconds.pop() + 600)
    )
    build("MF").fit(train, epochs=4, verbose=2, callbacks=[slow])
    titles = re.findall("Epoch .*", capsys.readouterr().out)
    assert titles == [
        "Epoch 1/4",
        *(f"Epoch {at}/4, about {50 - 10 * at} min left" for at in (2, 3, 4)),
    ]


@pytest.mark.parametrize("verbose", [1, 2])
def test_a_long_first_epoch_tells_it_too(verbose, train, capsys, monkeypatch):
    minutes = itertools.count()
    clock = SimpleNamespace(monotonic=lambda: 60 * next(minutes))
    monkeypatch.setattr(listeners, "time", clock)
    build("MF").fit(train, epochs=2, verbose=verbose)
    assert re.findall("About .*", capsys.readouterr().out) == ["About 15 min left"]


def test_a_crowd_of_users_gets_few_and_large_steps():
    def stage(users):
        ids = np.arange(users)
        data = tfrecs.Interactions(pd.DataFrame({"user": ids, "item": ids % 5000}))
        return tfrecs.MF(data, width=1).recipe.stages[0]

    usual, crowded = stage(100_000), stage(1_000_000)
    assert usual == stage(5000)
    assert crowded.epochs == usual.epochs // 10 and crowded.patience == 1
    assert crowded.blocks.users == 4 * usual.blocks.users
    assert crowded.least_gain == pytest.approx(0.04)


def test_a_long_log_is_searched_in_slices_and_finished_whole(train, monkeypatch):
    monkeypatch.setattr(visit_recipe, "_ENTRIES_IN_A_SLICE", len(train) // 4 + 1)
    model, steps = build("SeqCFNet"), []
    counter = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, logs: steps.append(0),
        on_train_batch_end=lambda batch, logs: steps.append(steps.pop() + 1),
    )
    phases = model.fit(train, verbose=0, callbacks=[counter]).history["phase"]
    model.update(
        table(("new", train.items[0])), epochs=1, verbose=0, callbacks=[counter]
    )
    *sliced, whole = steps
    assert set(sliced) == {math.ceil(whole / 4)} and phases.count("main finish") >= 4


def test_xla_is_off_where_keras_refuses_it():
    code = (
        "import tensorflow as tf; from tfrecs.layers.base import compiled_if\n"
        "print(compiled_if(True, abs) is abs)\n"
        "tf.config.experimental.enable_op_determinism()\n"
        "print(compiled_if(True, abs) is abs)"
    )
    assert python(code).split() == ["False", "True"]


@pytest.mark.parametrize("stopped", [False, True])
def test_the_rows_held_out_for_validation_are_learnt_too(stopped):
    # An item that only one user has can be learnt from that one row alone.
    rows = [(u, i, 0) for u in range(100) for i in range(u % 5, 40, 5)]
    rows += [(u, f"rare {u}", 1) for u in range(20)]
    rows = [(u, i, t * 100 + n % 8) for n, (u, i, t) in enumerate(rows)]
    train = table(*rows[::-1], columns="user item time")
    model = tfrecs.MF(train, l2=0.02)
    held = cut_validation(model.corpus, 0)[1]
    stop = (
        [at_epoch(2, lambda: setattr(model, "stop_training", True))] if stopped else []
    )
    history = model.fit(train, verbose=0, callbacks=stop).history
    assert (
        len(history["loss"]) == 3 if stopped else history["phase"][-1] == "main finish"
    )
    rare = [
        (u, i)
        for u, i in zip(
            train.users[held.rows()], train.items[held.columns], strict=True
        )
        if u < 20
    ]
    gains = [
        model.score(u, i)[0] > np.median(model.score(train.users, i)) for u, i in rare
    ]
    assert len(gains) > 10 and np.mean(gains) > 0.9


@pytest.mark.parametrize("loss", ["softmax", "bpr"])
def test_other_losses(loss, train, test):
    model = build("MF", loss=loss)
    model.fit(train, verbose=0)
    assert ndcg(model, test) > 1.5 * ndcg(trained("Popularity"), test)


def test_a_compiled_optimiser_is_the_one_that_trains(train, test):
    model = build("NeuMF")
    model.recipe = replace(model.recipe, solved=False)
    optimizer = keras.optimizers.Adam(0.03)
    model.compile(optimizer=optimizer)
    history = model.fit(train, epochs=12, validation_data=test, verbose=0).history
    assert model.optimizer is optimizer and int(optimizer.iterations) >= 12 * 8
    assert history["val_auc"][-1] > history["val_auc"][0]


def test_streams_and_arrays_work_as_in_keras(train, tmp_path):
    model = build("CFNet")
    model.compile("adam", "binary_crossentropy", metrics=["auc"])
    stream = tfrecs.pipelines.pairs(train)
    saver = keras.callbacks.ModelCheckpoint(tmp_path / "last.keras")
    history = model.fit(
        stream, epochs=2, validation_data=stream, callbacks=[saver], verbose=0
    )
    assert history.history["val_auc"][-1] > 0.6
    loaded = keras.saving.load_model(tmp_path / "last.keras")
    assert int(loaded.optimizer.iterations) == 2 * len(stream)
    np.testing.assert_allclose(
        *(m.score(train.users[0], train.items) for m in (model, loaded))
    )

    numbered = tfrecs.MF(table((1, 10), (2, 20)))
    ids = {"user": np.array([1, 1]), "item": np.array([10, 20])}
    numbered.fit(ids, [1, 0], epochs=2, verbose=0)
    before = numbered.score(1, 10)
    numbered.train_on_batch(ids, np.float32([1, 0]))
    assert numbered.score(1, 10) > before
    streamed = numbered.predict(tf.data.Dataset.from_tensors(ids), verbose=0)
    np.testing.assert_allclose(streamed[:, 0], numbered.score(1, [10, 20]), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "items"),
    [exhaustive("MF", None), ("CFNetRL", 30), exhaustive("SeqCFNet", None)],
)
def test_learns_from_a_stream_of_blocks(name, items, train, test):
    model = build(name)
    model.fit(
        tfrecs.pipelines.blocks(train, users=20, items=items), epochs=12, verbose=0
    )
    assert ndcg(model, test) > 1.5 * ndcg(trained("Popularity"), test)


@pytest.mark.parametrize("stream", [False, True])
def test_divergence_is_an_error_and_restores_the_weights(stream, train):
    model = build("MF")
    model.compile(keras.optimizers.SGD(1e30))
    with pytest.raises(TrainingDiverged, match="learning rate"):
        model.fit(tfrecs.pipelines.pairs(train) if stream else train, verbose=0)
    assert not model.is_trained()


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("NeuMF", {"gmf": "GMF", "mlp": "MLP"}),
        ("CFNet", {"rl": "CFNetRL", "ml": "CFNetML"}),
    ],
)
def test_fusing_scales_the_two_outputs_then_tunes(name, parts, train, test):
    given = {role: trained(part) for role, part in parts.items()}
    model = build(name, alpha=0.7, **given)
    rows = np.arange(50, dtype="i")
    first, second, fused = (
        m.ranker().logits(rows, rows) for m in (*given.values(), model)
    )
    np.testing.assert_allclose(fused, 0.7 * first + 0.3 * second, atol=1e-4)
    model.fit(train, verbose=0)
    assert ndcg(model, test) > 0.85 * min(ndcg(part, test) for part in given.values())
    with pytest.raises(ValueError, match="must be a trained model"):
        build(name, **dict(list(given.items())[:1]))
    with pytest.raises(ValueError, match="other rows"):
        build(name, test, **given)
    with pytest.raises(ValueError, match="width= is set by the trained models"):
        build(name, width=8, **given)
    with pytest.raises(ValueError, match="Add rows with update"):
        model.fit(test)


def test_popularity_counts_the_rows_it_is_fitted_on(train, test):
    model = tfrecs.Popularity(tfrecs.Interactions.concat([train, test]))
    model.fit(train)
    assert ndcg(model, test) == ndcg(trained("Popularity"), test)


def test_fit_uses_the_rows_it_is_given(train, test):
    model = tfrecs.MF(tfrecs.Interactions.concat([train, test]))
    model.fit(train, epochs=1, verbose=0)
    assert tfrecs.evaluate(model, test)["repeated_pairs"] == 0
    model.fit(test, epochs=1, verbose=0)
    fresh = tfrecs.MF(test)
    fresh.fit(test, epochs=1, verbose=0)
    assert model.corpus.fingerprint == fresh.corpus.fingerprint
    assert_same_weights(model, fresh)


def test_validation_turns_recency_on_only_where_order_matters(train, test):
    assert trained("CFNetRL").recency
    flat = build("CFNetRL", recency=False)
    flat.fit(train, verbose=0)
    assert ndcg(trained("CFNetRL"), test) > 1.1 * ndcg(flat, test)

    frame = tfrecs.datasets.synthetic(users=800).to_frame()
    frame["time"] = np.random.default_rng(0).permutation(len(frame))
    rest, held = tfrecs.Interactions(frame).split_last()
    automatic, flat = (
        tfrecs.CFNetRL(rest, recency=choice) for choice in ("auto", False)
    )
    for model in (automatic, flat):
        model.fit(rest, verbose=0)
    assert not automatic.recency and automatic.outcome["solve"] == 0
    assert ndcg(automatic, held) > 0.97 * ndcg(flat, held)


@pytest.mark.parametrize("item_tower", ["history", "both"])
def test_items_with_no_history_are_not_favoured(item_tower, train, test):
    frame = train.to_frame().assign(label=1)
    cold = frame[:20].assign(item=[f"cold {n}" for n in range(20)], label=0)
    data = tfrecs.Interactions(pd.concat([frame, cold]))
    model = tfrecs.CFNetRL(data, item_tower=item_tower, item_bias=False, recency=False)
    model.fit(data, verbose=0)
    assert not model.recommend(data.users, 30).item.str.startswith("cold").any()
    assert ndcg(model, test) > 1.5 * ndcg(trained("Popularity"), test)


def test_layers_recombine_into_a_new_model(train, test, tmp_path):
    user = layers.HistoryTower(16, entries="count")
    model = tfrecs.Recommender(
        train, layers.Branch(user, layers.IdTower(16), layers.Dot())
    )
    model.fit(train, verbose=0)
    assert ndcg(model, test) > 1.5 * ndcg(trained("Popularity"), test)
    assert tfrecs.export(model, tmp_path).name == "1"


def test_memory_follows_the_interactions(tmp_path):
    ids = np.arange(25_000)  # 2.5 GB if the matrix were dense.
    data = tfrecs.Interactions(pd.DataFrame({"user": ids, "item": ids}))
    model = tfrecs.CFNetRL(data, width=8, item_tower="history")
    model.fit(data, epochs=1, verbose=0)
    version = tfrecs.export(model, tmp_path)
    assert sum(file.stat().st_size for file in version.rglob("*")) < 6e6


def test_a_sample_of_rows_stands_for_the_logged_loss_and_changes_no_weight(
    monkeypatch, train
):
    exact, sampled = build("MF"), build("MF")
    losses = exact.fit(train, epochs=3, verbose=0).history["loss"]
    monkeypatch.setattr("tfrecs.training.objectives._CELLS_REPORTED", 1000)
    estimates = sampled.fit(train, epochs=3, verbose=0).history["loss"]
    assert estimates != losses and estimates == pytest.approx(losses, rel=0.1)
    assert_same_weights(exact, sampled)


@pytest.mark.parametrize(
    ("name", "preset"),
    [
        ("NeuMF", None),
        ("CFNet", None),
        ("KNI", None),
        ("CFNet", "paper"),
        ("SeqCFNet", None),
    ],
)
def test_no_step_has_strings_or_an_op_that_only_a_cpu_has(name, preset):
    options = {"preset": preset} if preset else {}
    model = build(name, tfrecs.datasets.synthetic_orders(200, 60), **options)
    state = model.variables, model.trainable_weights, model.distribute_strategy
    job = Job(model.branches, model.head, model.sources, model.recipe, 0, *state, False)
    kinds = set()
    for stage in model.recipe.stages:
        step = Step(job, stage, model.recipe.recency == "auto")
        next(step.epoch(step.feed(model.sources, 0, 0), lambda done: 1))
        graph = step.traced.graph.as_graph_def()
        loops = [f for f in graph.library.function if "while" in f.signature.name]
        nodes = [*graph.node, *(node for f in loops for node in f.node_def)]
        types = {
            t for n in nodes for a in n.attr.values() for t in [a.type, *a.list.type]
        }
        assert tf.string.as_datatype_enum not in types
        kinds |= {node.op for node in nodes}
    if not tf.test.is_built_with_cuda():
        pytest.skip("This build of TensorFlow lists no GPU kernels.")
    for kind in kinds:
        registered = kernels.get_registered_kernels_for_op(kind).kernel
        assert {"GPU", "DEFAULT"} & {each.device_type for each in registered}, kind


@each_model(["MF", "MLP", "CFNetRL", "KNI"])
def test_the_solved_start_gains_and_shortens_training(name, train, test):
    options = {"recency": False} if name == "CFNetRL" else {}
    solved, plain = build(name, **options), build(name, **options)
    plain.recipe = replace(plain.recipe, solved=False)
    for model in (solved, plain):
        model.fit(train, epochs=1, verbose=0)
    assert ndcg(solved, test) > 1.1 * ndcg(plain, test)


def test_the_factors_are_the_singular_vectors_after_the_first():
    rng = np.random.default_rng(0)
    groups = rng.random((400, 60)) < 0.03 + 0.6 * (
        np.arange(400)[:, None] % 3 == np.arange(60) % 3
    )
    histories = Histories.from_rows(*np.nonzero(groups), groups.shape)
    scaled = groups / groups.sum(1, keepdims=True) ** 0.5 / groups.sum(0) ** 0.25
    left, values, right = np.linalg.svd(scaled)
    factors = solving.factorise(histories, 2, 0)
    expected = left[:, 1:3] * values[1:3] ** 2 @ right[1:3]
    np.testing.assert_allclose(factors.users @ factors.items.T, expected, atol=0.02)


def test_the_solved_start_does_not_see_the_validation_rows(train):
    def start(held):
        model = build("KNI", tfrecs.Interactions(frame))
        rest = Sources(model.corpus.without(held(model.corpus)))
        factors = solving.factorise(rest.corpus.histories, 8, 0)
        solving.start_from(model.branches[0], rest, factors)
        return model.branches[0].user.table.numpy()

    # The same ids in both, and the same rows apart from the last, which is held out.
    tables = []
    for user in train.users[:2]:
        extra = pd.DataFrame(
            {"user": [user], "item": ["zz"], "time": pd.Timestamp("2030")}
        )
        frame = pd.concat([train.to_frame(), extra])
        tables.append(
            start(
                lambda c: c.histories.select(
                    c.histories.columns == c.item_ids.rows("zz")[0]
                )
            )
        )
    np.testing.assert_array_equal(*tables)


@pytest.mark.parametrize("width", [1, 128])
def test_the_mlp_branch_is_kept_only_where_it_gains(width, capsys):
    train, test = tfrecs.datasets.synthetic(users=500, items=120).split_one()
    fused, alone = tfrecs.NeuMF(train, width=width), tfrecs.GMF(train, width=width)
    alone.fit(train, verbose=0)
    fused.fit(train, verbose=2)
    kept = width == 1  # One factor leaves the MLP much to learn.
    assert f"MLP {'on' if kept else 'off'}" in capsys.readouterr().out
    assert list(fused.head.shares.numpy()) == [1, kept]
    assert ndcg(fused, test) > (1.15 if kept else 0.95) * ndcg(alone, test)


def test_the_paper_preset_keeps_every_stage_at_its_best(train):
    model = build("NeuMF", preset="paper", width=8, mlp_width=8, learning_rate=0.03)
    history = pd.DataFrame(model.fit(train, verbose=0).history)
    searches = history.dropna().groupby("phase", sort=False).val_ndcg
    assert list(model.outcome) == list(searches.groups) and len(model.outcome) == 3
    assert searches.size().min() < 20 and searches.size().max() <= 20
    for name, figures in searches:
        assert figures.iloc[model.outcome[name] - 1] >= 0.98 * figures.max()
    with pytest.raises(ValueError, match="Leave out loss=, l2="):
        build("NeuMF", preset="paper", l2=0.1)


def test_the_published_penalty_shrinks_rows_that_no_batch_reads():
    train = table(
        ("u", "a", 1), ("v", "b", 1), ("w", "a", 0), columns="user item label"
    )
    model = tfrecs.NI(train, preset="paper", width=8)
    nodes = model.branches[0].user.table
    before = np.linalg.norm(nodes.numpy()[-1])
    model.fit(train, verbose=0)
    assert np.linalg.norm(nodes.numpy()[-1]) < 0.8 * before


def test_update_teaches_every_kept_branch_a_new_user(train):
    model = build("NeuMF", preset="paper-fast", width=8, mlp_width=8)
    model.fit(train, epochs=4, verbose=0)
    model.update(table(*[("new", item) for item in train.items[:12]]), verbose=0)
    for branch in model.branches:
        assert (
            np.linalg.norm(branch.user.table.numpy()[-1]) > 0.06
        )  # 0.03 at the start.
    assert list(model.head.shares.numpy()) == [0.5, 0.5]
