"""`compare`, its report, and `tune`."""

import pytest

import tfrecs

MARKUP = "<script>alert(1)</script>"


def test_compare_ranks_models_beside_baselines_and_escapes_its_report(train, tmp_path):
    frame = train.to_frame()
    frame["user"] = MARKUP + frame.user
    found = tfrecs.compare(
        tfrecs.Interactions(frame), {f"{MARKUP} $x^$": tfrecs.CFNetRL}
    )
    table = found.table
    assert (
        set(table.index[table.index != f"{MARKUP} $x^$"])
        == {
            "ALS",
            "Popularity",
            "EASE",
            "Item neighbours",
            "Recent best sellers",
        }
        and table.drop(f"{MARKUP} $x^$").index[0] in found.verdict
    )
    assert "Buy it again was left out: few people" in str(found)
    assert (table["ndcg@10 low"] < table["ndcg@10"]).all() and (
        table["ndcg@10"] < table["ndcg@10 high"]
    ).all()
    titles = dict.fromkeys(train.items, f'"&{MARKUP}')
    page = found.to_html(tmp_path / "report.html", titles).read_text()
    assert "<script" not in page and "&#34;&amp;&lt;script&gt;" in page
    assert page.count('src="data:image') == 4 and "http" not in page.replace(
        "http-equiv", ""
    )


def test_compare_says_when_a_baseline_wins(train):
    found = tfrecs.compare(
        train, {"crushed": lambda rows, seed: tfrecs.MF(rows, l2=1000)}
    )
    assert f"A baseline wins: {found.table.index[0]} is ahead of crushed" in str(found)


def test_tune_finds_better_settings_than_bad_defaults(train):
    def crushed(rows, l2=1000, **options):
        return tfrecs.MF(rows, l2=l2, **options)

    found = tfrecs.tune(
        crushed, train, trials=2, space={"l2": (0.1, 0.3), "width": [16]}
    )
    assert 0.1 <= found.settings["l2"] <= 0.3 and len(found.trials) == 2
    assert found.model.recipe.l2 == found.settings["l2"]
    assert len(found.model.corpus.histories) == len(train)


def test_tune_stops_at_its_budget(train):
    assert tfrecs.tune("mf", train, seconds=1e-3).settings == {}
    with pytest.raises(ValueError, match="no settings"):
        tfrecs.tune("popularity", train)
