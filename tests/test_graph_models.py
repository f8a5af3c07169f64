"""The knowledge graph, and what only NI and KNI do."""

import numpy as np
import pandas as pd
import pytest
import scipy.special

import tfrecs
from tests.conftest import ITEMS, build, each_model, exhaustive, table, trained
from tfrecs.data.corpus import Corpus
from tfrecs.models.outcome import describe


def neighbours(corpus, kind, name):
    nodes = corpus.graph.describe_nodes(np.arange(sum(corpus.graph.node_counts)))
    return set(
        corpus.graph.describe_nodes(
            corpus.graph.adjacency.row(nodes.index((kind, name)))
        )
    )


def triples(*rows):
    return pd.DataFrame(rows, columns=["head", "relation", "tail"])


def test_id_spaces_are_separate_and_only_positives_are_edges():
    data = table((1, 1, 1), (1, 2, 0), columns="user item label")
    links = pd.DataFrame({"item": [1, 2, 3], "entity": [7, 8, 8]})
    corpus = Corpus.of(
        data, tfrecs.KnowledgeGraph(triples((7, "r", 1), (8, "r", 1)), links=links)
    )
    assert neighbours(corpus, "user", 1) == {("item", 1)}
    assert neighbours(corpus, "item", 1) == {("user", 1), ("entity", 1)}
    assert neighbours(corpus, "entity", 8) == {("item", 2), ("item", 3), ("entity", 1)}


@pytest.mark.parametrize(
    "header",
    ["", "Head\tRelation\tTail\n", "head_id:token\trelation_id:token\ttail_id:token\n"],
)
def test_triples_from_a_file(header, tmp_path):
    (tmp_path / "kg.txt").write_text(header + "1\tby\t50\n2\tby\t50\n")
    corpus = Corpus.of(table(("u", 1)), tfrecs.KnowledgeGraph(tmp_path / "kg.txt"))
    assert neighbours(corpus, "entity", "50") == {("item", 1), ("entity", "2")}


@pytest.mark.parametrize(
    "text",
    [
        'movieId,title,genres\n1,"Up, Up",Action|Comedy\n2,Down,Comedy\n'
        "3,None,(no genres listed)\n",
        "1::Up: Up (1995)::Action|Comedy\n2::Down (1990)::Comedy\n",
    ],
)
def test_an_item_table_gives_its_shared_values(text, tmp_path):
    (tmp_path / "movies.txt").write_text(text)
    corpus = Corpus.of(
        table(("u", 1)), tfrecs.KnowledgeGraph.from_items(tmp_path / "movies.txt")
    )
    values = {
        name.split("=")[1]
        for kind, name in neighbours(corpus, "item", 1)
        if kind == "entity"
    }
    assert values == {"Action", "Comedy"} and list(corpus.item_ids.texts) == ["1", "2"]


def test_a_graph_that_matches_no_item_shows_both_sides():
    with pytest.raises(ValueError, match=r"'sku-1'.*'Q42'.*links="):
        tfrecs.KNI(
            table(("u", "sku-1")), tfrecs.KnowledgeGraph(triples(("Q42", "r", "Q1")))
        )
    half = tfrecs.KNI(
        table(("u", "a"), ("u", "b")), tfrecs.KnowledgeGraph(triples(("a", "r", "x")))
    )
    assert half.linked_share == 0.5


def test_incomplete_triples_are_counted():
    with pytest.warns(UserWarning, match="Dropped 1 triple"):
        assert (
            len(tfrecs.KnowledgeGraph(triples(("a", "r", "x"), ("b", "r", None)))) == 1
        )


@each_model(["NI", "KNI"])
def test_contributions_add_up_to_the_logit(name, train):
    model, user, item = trained(name), train.users[0], train.items[40]
    reasons = model.explain(user, item)
    logit = scipy.special.logit(model.score(user, item)[0])
    assert reasons.contribution.sum() + reasons.attrs["bias"] == pytest.approx(
        logit, abs=1e-3
    )
    assert set(reasons.user_side) <= {user, *model.history_of(user)}
    assert ("entity" in set(reasons.item_side_kind)) == (name == "KNI")
    assert len(model.explain(user, item, k=3)) == 3


@pytest.mark.parametrize(
    ("attention", "encoder", "hops"),
    [
        ("mean", "gcn", 2),
        exhaustive("bi", "gat", 1),
        exhaustive("tanh", "gcn", 1),
        ("product", "gat", 2),
    ],
)
def test_attentions_and_encoders_train_and_export(
    attention, encoder, hops, train, test, tmp_path
):
    model = build("KNI", attention=attention, encoder=encoder, hops=hops, neighbours=4)
    model.fit(train, epochs=8, verbose=0)
    popular = tfrecs.evaluate(trained("Popularity"), test)["ndcg@10"]
    assert tfrecs.evaluate(model, test)["ndcg@10"] > popular
    user, item = train.users[0], train.items[0]
    served = tfrecs.serving.Export(tfrecs.export(model, tmp_path)).ask(
        user=user, item=item
    )
    assert served["scores"] == pytest.approx(model.score(user, item)[0], abs=1e-5)
    reasons = model.explain(user, item)
    total = reasons.contribution.sum() + reasons.attrs["bias"]
    assert scipy.special.expit(total) == pytest.approx(served["scores"], abs=1e-4)


def test_kni_ranks_items_that_nobody_has_touched():
    frame = tfrecs.datasets.synthetic(users=300, items=ITEMS).to_frame()
    cold = frame.item.drop_duplicates().sample(20, random_state=0)
    train, held = (
        tfrecs.Interactions(frame[~frame.item.isin(cold)]),
        frame[frame.item.isin(cold)],
    )
    model = build("KNI", train)
    model.fit(train, verbose=0)
    found = model.recommend(train.users, k=4, allow=cold)
    assert len(held.merge(found)) / len(held) > 0.4  # A fifth by chance.


def test_large_integer_entities_stay_exact_beside_a_float_column():
    heads = [2**62, 2**62 + 1]
    graph = tfrecs.KnowledgeGraph(pd.DataFrame({"head": heads, "tail": [1.0, 2.0]}))
    assert list(graph.entities) == [*heads, 1, 2]


def test_validation_switches_off_a_graph_of_noise(train):
    shelves = np.random.default_rng(0).integers(10, size=len(train.items))
    noise = pd.DataFrame({"item": train.items, "shelf_id": shelves})
    model = tfrecs.KNI(train, tfrecs.KnowledgeGraph.from_items(noise, verbose=False))
    model.fit(train, verbose=0)
    assert "graph off" in describe(model)


def test_clicks_with_nothing_to_learn_rank_as_well_as_popularity():
    rng = np.random.default_rng(0)
    liked, others = (200 * rng.random((2, 3000)) ** [[3], [1]]).astype(int)
    rows = pd.DataFrame(
        {
            "user": rng.integers(500, size=6000),
            "item": [*liked, *others],
            "label": np.repeat([1, 0], 3000),
        }
    )
    data = tfrecs.Interactions(rows.drop_duplicates(["user", "item"]))
    train, test = data.split_random()
    model = tfrecs.NI(train)
    model.fit(train, verbose=0)
    popular = tfrecs.evaluate(tfrecs.Popularity(train), test)["auc"]
    assert "at 5%" in describe(model)
    assert tfrecs.evaluate(model, test)["auc"] > popular - 0.005
