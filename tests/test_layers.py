"""Each layer against a NumPy version of its formula."""

import numpy as np
import pytest
import scipy.special
import tensorflow as tf

import tfrecs
from tests.conftest import table
from tfrecs import layers
from tfrecs.data.corpus import Corpus
from tfrecs.layers.base import decayed
from tfrecs.layers.history import AGE_BANDS
from tfrecs.layers.sparse_product import chosen_products
from tfrecs.layers.towers import TowerInput
from tfrecs.pipelines.sparse import Pairs, Sources
from tfrecs.training import RowAdam
from tfrecs.training.losses import LOSSES

RNG = np.random.default_rng(0)
SEED = tf.constant([1, 2], tf.int64)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)


def randomised(layer, *binding):
    layer.bind(*binding, RNG)
    for weight in layer.trainable_weights:
        weight.assign(RNG.normal(0, 0.5, weight.shape))
    return layer


def mlp(layer, u, v):
    hidden = np.append(u, v)
    for kernel, bias in layer.dense_layers:
        hidden = np.maximum(hidden @ kernel.numpy() + bias.numpy(), 0)
    return hidden @ layer.output_weights.numpy()


def neighbourhood(layer, u, v):
    u, v = u[u[:, -1] == 1, :-1], v[v[:, -1] == 1, :-1]
    products, kind = u @ v.T, layer.attention
    scores = products / layer.temperature if kind == "product" else 0 * products
    if kind in ("bi", "tanh"):
        first, second = layer.attention_weights.numpy()
        scores = (u @ first)[:, None] + v @ second
        scores = np.tanh(scores) / layer.temperature if kind == "tanh" else scores
    return np.sum(scipy.special.softmax(scores) * products)


def cosine(layer, u, v):
    return (
        layer.learnt_scale.numpy()[0] * (u @ v) / np.linalg.norm(u) / np.linalg.norm(v)
    )


FORMULAS = {
    "dot": (layers.Dot, lambda layer, u, v: u @ v),
    "gmf": (
        layers.Product,
        lambda layer, u, v: layer.output_weights.numpy()[0] @ (u * v),
    ),
    "cosine": (layers.Cosine, cosine),
    "mlp": (lambda: layers.MLP([8, 3]), mlp),
    **{
        kind: (
            lambda kind=kind: layers.Neighbourhood(kind, temperature=2),
            neighbourhood,
        )
        for kind in ("mean", "bi", "tanh", "product")
    },
}


@pytest.mark.parametrize("kind", FORMULAS)
def test_an_interaction_has_one_formula_for_pairs_lists_and_grids(kind):
    make, formula = FORMULAS[kind]
    layer = randomised(make(), 5, 5)
    users, items = RNG.normal(size=(2, 3, 5)).astype("f")
    if formula is neighbourhood:
        users, items = RNG.normal(size=(2, 3, 4, 6)).astype("f")
        users[..., -1], items[..., -1] = np.tri(3, 4), np.tri(3, 4, 1)
    expected = np.array([[formula(layer, u, v) for v in items] for u in users])
    mine, theirs = (
        layer.user_part(tf.constant(users)),
        layer.item_part(tf.constant(items)),
    )
    close(layer(users, items), np.diag(expected))
    close(layer.grid(mine, theirs), expected)
    close(layer.score(mine[:, None], tf.stack([theirs] * 3)), expected)


def rated_sources():
    rows = [
        (u, i, RNG.integers(1, 6), RNG.random())
        for u in range(6)
        for i in range(14)
        if RNG.random() < 0.6
    ]
    return Sources(Corpus.of(table(*rows, columns="user item rating time")))


@pytest.mark.parametrize("side", ["user", "item"])
@pytest.mark.parametrize(
    ("entries", "normalize"), [("binary", 0), ("rating", 0.5), ("binary", 1)]
)
@pytest.mark.parametrize("seed", [None, SEED])
def test_a_history_tower_equals_the_dense_formula_with_its_gradients(
    side, entries, normalize, seed
):
    sources = rated_sources()
    tower = layers.HistoryTower(
        [7, 3], entries=entries, normalize=normalize, id_vector=True
    )
    randomised(tower, sources, side)
    histories = sources.corpus.histories
    matrix = np.zeros(histories.shape, "f")
    matrix[histories.rows(), histories.columns] = (
        histories.ratings if entries == "rating" else 1
    )
    rows = [4, 0, 2]
    dense = (matrix if side == "user" else matrix.T)[rows]
    dense /= np.sum(dense**2, 1, keepdims=True) ** normalize
    ((kernel, bias),), weights = (
        tower.hidden_layers,
        [w.value for w in tower.trainable_weights],
    )
    with tf.GradientTape(persistent=True) as tape:
        expected = tf.nn.relu(tf.matmul(dense, tower.table) @ kernel + bias)
        expected += tf.gather(tower.id_table.value, rows)
        actual = tower.encode(
            tower.read(TowerInput(sources, side, tf.constant(rows))), seed
        )
        losses = [tf.reduce_sum(tf.sin(vectors)) for vectors in (actual, expected)]
    close(actual, expected)
    for mine, theirs in zip(
        *(tape.gradient(loss, weights) for loss in losses), strict=True
    ):
        close(tf.convert_to_tensor(mine), tf.convert_to_tensor(theirs))


def test_recency_weighs_each_entry_by_its_age():
    sources = rated_sources()
    tower = randomised(layers.HistoryTower(4, recency=True), sources, "user")
    tower.recency_strength.assign(1.0)
    items = sources.corpus.histories.row(0)
    bands = np.searchsorted(AGE_BANDS, np.arange(len(items))[::-1], side="right") - 1
    weights = np.exp(tower.age_weights.numpy()[bands])
    expected = np.sum(weights * tower.table.numpy()[items], 0) / np.linalg.norm(
        weights, axis=0
    )
    close(tower.vectors("user", tf.constant([0]))[0], expected)


@pytest.mark.parametrize("side", ["user", "item"])
def test_towers_do_not_read_the_pair_being_predicted(side):
    sources = Sources(Corpus.of(table(("u", "a"), ("u", "b"), ("v", "a"))))
    request = TowerInput(
        sources, side, tf.constant([0]), Pairs(*tf.constant([[0], [0]])), seed=SEED
    )
    history = randomised(layers.HistoryTower(2), sources, side).read(request)
    assert list(history.partners.numpy()) == [1]
    nodes, _ = randomised(
        layers.GraphTower(2, encoder="gcn", hops=2), sources, side
    ).read(request)
    reached = {name for _, name in sources.corpus.graph.describe_nodes(nodes.numpy())}
    assert reached == ({"u", "b"} if side == "user" else {"a", "v"})


@pytest.mark.parametrize("residual", [True, False])
@pytest.mark.parametrize(
    ("encoder", "hops"),
    [("embedding", 1), ("gcn", 1), ("gcn", 2), ("gat", 1), ("gat", 2)],
)
def test_graph_encoders(encoder, hops, residual):
    data = table(
        ("u", "a", 1),
        ("u", "b", 1),
        ("v", "a", 1),
        ("alone", "a", 0),
        columns="user item label",
    )
    triples = table(("a", "x"), ("x", "y")).to_frame()
    sources = Sources(
        Corpus.of(data, tfrecs.KnowledgeGraph(triples, "user", None, "item"))
    )
    tower = layers.GraphTower(
        3, neighbours=4, encoder=encoder, hops=hops, residual=residual
    )
    x, graph = (
        randomised(tower, sources, "user").table.numpy(),
        sources.corpus.graph.adjacency,
    )
    for weights in tower.rounds:
        kernel, bias, *attention = (weight.numpy() for weight in weights)
        updates = []
        for node in range(len(x)):
            members = x[[node, *graph.row(node)]]
            scores = np.zeros(len(members))
            if attention:
                scores = x[node] @ attention[0][:, 0] + members @ attention[0][:, 1]
            shares = scipy.special.softmax(np.maximum(scores, 0.2 * scores))
            updates.append(np.tanh(shares @ members @ kernel + bias))
        x = x + 0.3 * np.array(updates) if residual else np.array(updates)
    users = tf.range(3)
    for output in (tower.vectors("user", users), tower.frozen().encode("user", users)):
        for node, members in enumerate(
            output.numpy(), sources.corpus.graph.first_node("user")
        ):
            close(members[members[:, -1] == 1, :-1], x[[node, *graph.row(node)]])


def test_losses():
    logits = RNG.normal(size=(1, 5)).astype("f")
    roles, weights = np.int8([[0, 2, 0, 1, 1]]), np.float32([[0.25, 0, 0.75, 0, 0]])
    good, bad, shares = logits[0, 3:], logits[0, [0, 2]], np.array([0.25, 0.75])
    expected = {
        "log": np.logaddexp(0, -good).mean() + 4 * shares @ np.logaddexp(0, bad),
        "softmax": np.log(np.exp(good).mean() + 4 * shares @ np.exp(bad)) - good.mean(),
        "bpr": shares @ np.logaddexp(0, bad - good[0]),
    }
    for name, loss in LOSSES.items():
        close(
            loss(
                tf.constant(logits), tf.constant(roles), weights, tf.constant([4.0]), 2
            ),
            [expected[name]],
        )


def test_row_adam_follows_its_formula_and_leaves_other_rows_alone():
    tower = randomised(layers.IdTower(3), rated_sources(), "user")
    optimizer, expected = RowAdam(0.01), tower.table.numpy()
    momentum, squares, last, visits = np.zeros((6, 3)), *np.zeros((3, 6))
    for step, rows in enumerate([[0, 2, 0], [2], [0]], 1):
        values = RNG.normal(size=(len(rows), 3)).astype("f")
        optimizer.apply(
            [tf.IndexedSlices(tf.constant(values), tf.constant(rows))], [tower.table]
        )
        for row in set(rows):
            gradient, kept = (
                values[np.equal(rows, row)].sum(0),
                0.9 ** (step - last[row]),
            )
            momentum[row] = kept * momentum[row] + (1 - kept) * gradient
            squares[row] = 0.97 * squares[row] + 0.03 * np.mean(gradient**2)
            last[row], visits[row] = step, visits[row] + 1
            size = np.sqrt(squares[row] / (1 - 0.97 ** visits[row]))
            expected[row] -= 0.01 * tower.table.step_scale * momentum[row] / size
        close(tower.table.numpy(), expected)


def test_branches_that_cannot_work_are_refused(train):
    with pytest.raises(ValueError, match="one width"):
        tfrecs.Recommender(
            train, layers.Branch(layers.IdTower(2), layers.IdTower(3), layers.Dot())
        )
    with pytest.raises(ValueError, match="one GraphTower"):
        layers.Branch(layers.IdTower(), layers.IdTower(), layers.Neighbourhood())


def test_chosen_products_and_their_gradients_with_l2():
    left, right = (RNG.normal(size=(n, 3)).astype("f") for n in (4, 6))
    places, penalties = RNG.integers(6, size=(4, 5)), RNG.random(6).astype("f")
    upstream = (RNG.normal(size=(4, 5)) * (RNG.random((4, 5)) < 0.6)).astype("f")
    inputs = [tf.constant(left), tf.constant(right)]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        products = chosen_products(inputs[0], decayed(inputs[1], penalties), places)
    close(products, np.take_along_axis(left @ right.T, places, 1))
    grid = np.zeros((4, 6))
    np.add.at(grid, (np.arange(4)[:, None], places), upstream)
    found = tape.gradient(products, inputs, upstream)
    close(found[0], grid @ right)
    close(found[1], grid.T @ left + 2 * penalties[:, None] * right)
