"""The AUC within groups, the columns' importance, and what the report says of them."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error


def scores_of(holdall, model, rows):
    return holdall.json("predict", model, "-", input=rows.to_csv(index=False))["predictions"]


def group_auc(rows, group):
    both = [its for _, its in rows.groupby(group) if its.click.nunique() == 2]
    aucs = [roc_auc_score(its.click, its.score, sample_weight=its.weight) for its in both]
    return np.average(aucs, weights=[its.weight.sum() for its in both])


def test_the_group_auc_agrees_with_scikit_learn(holdall, views, views_model):
    rows = pd.read_csv(views / "test.csv")
    rows["score"] = scores_of(holdall, views_model, rows)["click"]
    trained = json.loads((views_model / "metrics.json").read_text())["test"]["labels"]
    assert trained["click"]["group_auc"] == pytest.approx(group_auc(rows, "user"))
    assert "group_auc" not in trained["seconds"]
    # The model does not know this column. Many of its groups have one class, and an empty cell is in none.
    rows["visit"] = np.where(rows.index % 7 == 0, np.nan, rows.index // 4)
    result = holdall.json(
        "eval", views_model, "-", "--group", "visit", input=rows.to_csv(index=False, na_rep="NA")
    )
    assert result["labels"]["click"]["group_auc"] == pytest.approx(group_auc(rows, "visit"))


def test_grouping_changes_no_model_and_later_files_need_no_groups(holdall, views, tmp_path):
    train = ["train", views / "train.csv", "--ignore", "user", "--epochs", 1]
    grouped = holdall.json(*train, "--group", "user", "--out", tmp_path / "run")["valid"]
    assert 0.55 < grouped.pop("group_auc") < 0.8
    assert grouped == holdall.json(*train)["valid"]
    rows = pd.read_csv(views / "test.csv").drop(columns="user").to_csv(index=False)
    assert set(holdall.json("eval", tmp_path / "run", "-", input=rows)) == {"rows", "auc", "logloss"}


def test_importance_is_the_rise_when_the_file_is_shuffled(holdall, views, views_model):
    rows = pd.read_csv(views / "test.csv")

    def losses(its):
        scores = scores_of(holdall, views_model, its)
        return np.array(
            [
                log_loss(rows.click, scores["click"], sample_weight=rows.weight),
                log_loss(rows.like, scores["like"], sample_weight=rows.weight),
                root_mean_squared_error(rows.seconds, scores["seconds"], sample_weight=rows.weight),
            ]
        )

    result = holdall.json("eval", views_model, views / "test.csv", "--importance")["labels"]
    plain, rng = losses(rows), np.random.default_rng(0)
    # The item brings its genre along.
    for column in ("user", "item", "price", "noise"):
        rises = np.mean(
            [losses(rows.assign(**{column: rng.permutation(rows[column])})) - plain for _ in range(3)], 0
        )
        # These are about three standard errors.
        for its, rise, margin in zip(result.values(), rises, (0.03, 0.05, 0.5), strict=True):
            assert its["importance"][column] == pytest.approx(rise, rel=0.06, abs=margin)
    assert [
        set(list(its["importance"])[:2]) >= most
        for its, most in zip(result.values(), [{"user"}, {"item", "genre"}, {"price"}], strict=True)
    ] == [True] * 3
    assert abs(result["click"]["importance"]["noise"]) < 0.003
    assert (
        "rise in RMSE of seconds when shuffled"
        in holdall.run("eval", views_model, views / "test.csv", "--importance").stdout
    )


def test_what_cannot_be_grouped_is_refused(holdall, ratings, model, recommenders, plays):
    assert "is a regression" in holdall.error("train", ratings, "--group", "user")
    for command in (["train", ratings, "--label", "rating>=4"], ["eval", model, ratings]):
        assert 'no column "usr" to group by' in holdall.error(*command, "--group", "usr")
        assert "is the label" in holdall.error(*command, "--group", "rating")
    assert "recommender" in holdall.error(
        "eval", recommenders["two_tower"], plays / "later.csv", "--importance"
    )


def test_the_report_leads_with_quality(holdall, views, views_model):
    holdall.run("report", views_model)
    page = (views_model / "report.html").read_text()
    titles = [re.sub("<.*?>", "", title) for title in re.findall("<h3>(.*?)</h3>", page)]
    assert titles[:3] == ["Scores", "Importance: click", "Calibration: click"]
    assert titles.index("Unseen values") < titles.index("Log loss: click") < titles.index("Throughput")
    train, test = (pd.read_csv(views / f"{name}.csv") for name in ("train", "test"))
    constant = log_loss(
        test.click, [np.average(train.click, weights=train.weight)] * 3000, sample_weight=test.weight
    )
    shown = re.search(r"<bdi>click</bdi></th>.*?log loss [\d.]+</td><td>([\d.]+)", page)
    assert float(shown[1]) == pytest.approx(constant, abs=1e-3)
    assert re.search(r"Importance: <bdi>seconds</bdi>.*?<bdi>(\w+)", page, re.S)[1] == "price"
