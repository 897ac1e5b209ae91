"""The reported metrics against scikit-learn, and the quality of the defaults on public data."""

import csv
import gzip

import pytest
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error


def column(path, name):
    with path.open() as file:
        return [float(row[name]) for row in csv.DictReader(file)]


def test_weighted_metrics_agree_with_scikit_learn(holdall, ratings, tmp_path):
    holdall.run("train", ratings, "--label", "rating>=4", "--weight", "weight", "--out", tmp_path / "run")
    labels = [rating >= 4 for rating in column(ratings, "rating")]
    predictions, weights = holdall.predict(tmp_path / "run", ratings), column(ratings, "weight")
    assert holdall.json("eval", tmp_path / "run", ratings) == {
        "rows": 4000,
        "auc": pytest.approx(roc_auc_score(labels, predictions, sample_weight=weights), abs=1e-9),
        "logloss": pytest.approx(log_loss(labels, predictions, sample_weight=weights), abs=1e-6),
    }


def test_rmse_agrees_with_scikit_learn(holdall, ratings, tmp_path):
    result = holdall.json("train", ratings, "--test", ratings, "--out", tmp_path / "run")
    expected = root_mean_squared_error(column(ratings, "rating"), holdall.predict(tmp_path / "run", ratings))
    assert result["test"] == {"rows": 4000, "rmse": pytest.approx(expected, abs=1e-6)}
    assert expected < 0.75


@pytest.mark.parametrize(
    ("names", "least_auc", "logistic_regression_loss"),
    [
        (["criteo/train.tsv.gz", "criteo/valid.tsv.gz", "criteo/test.tsv.gz"], 0.755, None),
        (["movielens-100k/train.csv", "movielens-100k/valid.csv", "movielens-100k/test.csv"], 0.797, 0.5658),
        (["frappe/train-rebuilt.libfm.gz", "frappe/valid.libfm", "frappe/test.libfm"], 0.983, 0.2894),
    ],
    ids=["criteo", "movielens", "frappe"],
)
def test_default_quality(holdall, real_data, tmp_path, names, least_auc, logistic_regression_loss):
    train, valid, test = (real_data / name for name in names)
    scores = holdall.json("train", train, "--valid", valid, "--test", test, "--out", tmp_path / "run")["test"]
    assert scores["auc"] >= least_auc
    if logistic_regression_loss is not None:
        assert scores["logloss"] < logistic_regression_loss

    with (gzip.open if test.suffix == ".gz" else open)(test, "rt") as file:
        labels = [line.startswith("1") for line in file if not line.startswith("label")]
    predictions = holdall.predict(tmp_path / "run", test)
    assert scores["auc"] == pytest.approx(roc_auc_score(labels, predictions), abs=1e-6)
    assert scores["logloss"] == pytest.approx(log_loss(labels, predictions), abs=1e-6)

    holdall.run("export", tmp_path / "run", "--out", tmp_path / "int8", "--precision", "int8")
    assert roc_auc_score(labels, holdall.predict(tmp_path / "int8", test)) > scores["auc"] - 0.001
