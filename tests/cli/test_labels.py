"""Several labels in one model."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

LABELS = ["click", "like", "seconds"]


def predicted(holdall, *arguments):
    return np.loadtxt(io.StringIO(holdall.run("predict", *arguments).stdout), delimiter=",", ndmin=2)


def test_each_label_has_its_column_and_its_metrics(holdall, views, views_model):
    rows, scores = pd.read_csv(views / "test.csv"), predicted(holdall, views_model, views / "test.csv")
    result = holdall.json("eval", views_model, views / "test.csv")
    assert (list(result), list(result["labels"])) == (["rows", "labels"], LABELS)
    for place, truth in enumerate([rows.click, rows.like == "yes"]):
        assert result["labels"][LABELS[place]] == {
            "rows": 3000,
            "auc": pytest.approx(roc_auc_score(truth, scores[:, place], sample_weight=rows.weight)),
            "logloss": pytest.approx(log_loss(truth, scores[:, place], sample_weight=rows.weight)),
        }
    error = root_mean_squared_error(rows.seconds, scores[:, 2], sample_weight=rows.weight)
    assert result["labels"]["seconds"]["rmse"] == pytest.approx(error, rel=1e-5)
    # Each is near what the true chances and means reach.
    assert error < 12
    true_click = 0.3 * (rows.user.str[1:].astype(int) % 3) * (1 - rows.price) + 0.25 * (
        rows.item.str[1:].astype(int) % 2
    )
    assert roc_auc_score(rows.click, scores[:, 0]) > roc_auc_score(rows.click, true_click) - 0.03
    assert result["labels"]["like"]["auc"] > 0.78
    as_json = holdall.json("predict", views_model, views / "test.csv", "--keep", "user")
    assert as_json["predictions"] == dict(zip(LABELS, scores.T.tolist(), strict=True))
    assert as_json["kept"] == {"user": list(rows.user)}


def test_no_label_is_a_feature(holdall, views, views_model, tmp_path):
    described = holdall.json("inspect", views_model)
    assert described["labels"] == LABELS
    assert [its["name"] for its in described["columns"] if its["kind"] == "label"] == LABELS
    rows = pd.read_csv(views / "test.csv").drop(columns=LABELS)
    expected = predicted(holdall, views_model, views / "test.csv")
    for header in (True, False):
        rows.to_csv(tmp_path / "bare.csv", index=False, header=header)
        np.testing.assert_array_equal(predicted(holdall, views_model, tmp_path / "bare.csv"), expected)


@pytest.mark.parametrize("kind", ["linear", "fm", "dlrm", "dcnv2"])
def test_every_model_takes_two_rules_on_one_column(holdall, ratings, kind):
    rules = ["--label", "rating>=4", "--label", "rating<2", "--model", kind, "--epochs", 4]
    scores = holdall.json("train", ratings, *rules)["valid"]["labels"]
    assert [its["auc"] > 0.85 for its in scores.values()] == [True, True]


def test_exports_and_vectors(holdall, views, views_model, tmp_path):
    holdall.run("export", views_model, "--out", tmp_path / "small")
    np.testing.assert_array_equal(
        *(predicted(holdall, its, views / "test.csv") for its in (views_model, tmp_path / "small"))
    )
    table = pd.read_csv(io.StringIO(holdall.run("vectors", views_model, "item").stdout))
    assert list(table.columns[17:]) == [f"linear_weight.{label}" for label in LABELS]
    assert holdall.json("vectors", views_model, "item")["linear_weights"] == pytest.approx(
        table.iloc[:, 17:].to_numpy()
    )


def test_a_skipped_line_has_no_prediction_for_any_label(holdall, views_model, tmp_path):
    (tmp_path / "bad.csv").write_text("user,item,price,noise\nu1,i1,dear,a\nu1,i1,0.5,a\n")
    scores = predicted(holdall, views_model, tmp_path / "bad.csv", "--set", "read.skip_bad_lines=true")
    assert np.isnan(scores).tolist() == [[True] * 3, [False] * 3]


def test_the_next_run_keeps_the_labels(holdall, views, views_model, tmp_path):
    again = [views / "test.csv", "--init-from", views_model, "--epochs", 1]
    result = holdall.json("train", *again, "--out", tmp_path / "next")
    assert list(result["valid"]["labels"]) == list(result["start"]["labels"]) == LABELS
    assert (
        json.loads((tmp_path / "next/metrics.json").read_text())["valid"]["labels"]["like"]["group_auc"] > 0.6
    )
    assert "data.more_labels" in holdall.error("train", *again, "--label", "click")


def test_a_configured_label_does_not_become_a_feature(holdall, views, tmp_path):
    (tmp_path / "labels.toml").write_text('data.label = "click"\ndata.more_labels = ["like"]')
    run = ["train", views / "train.csv", "--config", tmp_path / "labels.toml", "--epochs", 1]
    assert list(holdall.json(*run)["valid"]["labels"]) == ["click", "like"]
    assert "would become a feature" in holdall.error(*run, "--label", "click")
    assert "auc" in holdall.json(*run, "--label", "click", "--ignore", "like")["valid"]


def test_a_very_rare_label_does_not_spoil_a_common_one(holdall, real_data):
    rows = pd.read_csv(real_data / "movielens-100k/train.csv", dtype=str)
    rows["buy"] = (np.random.default_rng(0).random(len(rows)) < 0.01) & (rows.label == "1")
    run, text = ["train", "-", "--label", "label"], rows.to_csv(index=False)
    alone = holdall.json(*run, "--ignore", "buy", input=text)["valid"]
    both = holdall.json(*run, "--label", "buy", input=text)["valid"]["labels"]
    assert both["label"]["auc"] > alone["auc"] - 0.004


def test_a_column_that_gives_one_label_away_is_named(holdall, views):
    rows = pd.read_csv(views / "train.csv").assign(copy=lambda its: its.like).to_csv(index=False)
    log = holdall.run("train", "-", "--label", "click", "--label", "like", "--epochs", 1, input=rows).stderr
    assert '"copy" alone explains 100% of the variance of "like"' in log


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--label", "click"], 'the label "click" is given twice'),
        (["--label", "liked"], 'no column "liked" for the label'),
        (["--label", "like", "--ignore", "like"], '"like" is the label, so it cannot also be ignored'),
        (["--label", "seconds", "--weight", "seconds"], '"seconds" is the label, so it cannot be used'),
        (["--label", "noise"], 'column "noise"'),
        (["--label", "price>1"], 'the label "price>1" is 0 in every row'),
        (["--label", "like", "--user", "user", "--item", "item"], "a second --label does not apply"),
    ],
)
def test_bad_labels_are_refused(holdall, views, more, message):
    assert message in holdall.error("train", views / "train.csv", "--label", "click", *more)
