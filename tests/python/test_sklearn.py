"""The estimators, by scikit-learn's own checks and in its tools."""

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import holdall
from holdall.sklearn import HoldallClassifier, HoldallRegressor

FEATURES = ["user", "item", "price", "noise"]
INEXACT = {"check_sample_weight_equivalence_on_dense_data": "repeated rows fall in other batches"}


@pytest.fixture(scope="module")
def rows(views):
    return pd.read_csv(views / "train.csv").sample(frac=0.5, random_state=0)


@parametrize_with_checks([HoldallClassifier(), HoldallRegressor()], expected_failed_checks=lambda _: INEXACT)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "convert",
    [
        lambda its: its,
        pl.from_pandas,
        lambda its: pa.Table.from_pandas(its, preserve_index=False),
        pd.DataFrame.to_numpy,
    ],
    ids=["pandas", "polars", "pyarrow", "objects"],
)
def test_it_is_the_model_of_train(rows, convert):
    fitted = HoldallClassifier(epochs=2).fit(convert(rows[FEATURES]), rows.like, rows.weight)
    model = holdall.train(
        rows[[*FEATURES, "like", "weight"]].reset_index(drop=True), "like", weight="weight", epochs=2
    )
    assert list(fitted.classes_) == ["no", "yes"]
    np.testing.assert_array_equal(fitted.predict_proba(convert(rows[FEATURES]))[:, 1], model.predict(rows))


def test_a_search_over_a_pipeline_in_other_processes(rows, tmp_path):
    pipeline = make_pipeline(FunctionTransformer(), HoldallClassifier(epochs=3))
    grid = {"holdallclassifier__ignore": [("user", "item"), ("noise",)]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="roc_auc", n_jobs=2).fit(rows[FEATURES], rows.click)
    assert search.best_params_ == {"holdallclassifier__ignore": ("noise",)}
    joblib.dump(search, tmp_path / "search.joblib")
    again = joblib.load(tmp_path / "search.joblib")
    np.testing.assert_array_equal(again.predict_proba(rows[FEATURES]), search.predict_proba(rows[FEATURES]))


def test_validation_rows_and_several_targets(rows):
    first, second = rows[:2000], rows[2000:]
    targets = ["seconds", "price"]
    fitted = HoldallRegressor().fit(
        first[FEATURES], first[targets], X_val=second[FEATURES], y_val=second[targets]
    )
    assert (fitted.model_.report["train"]["rows"], fitted.model_.report["valid"]["rows"]) == (2000, 1000)
    assert fitted.score(second[FEATURES], second[targets]) > 0.95


def test_what_would_be_silently_wrong_is_refused(rows):
    fitted = HoldallClassifier(epochs=1).fit(rows[FEATURES], rows.like)
    with pytest.raises(ValueError, match="same order"):
        fitted.predict(rows[FEATURES[::-1]])
    with pytest.raises(ValueError, match="y_val has the class"):
        fitted.fit(rows[FEATURES], rows.like, X_val=rows[FEATURES], y_val=rows.noise)
    with pytest.raises(ValueError, match=r"config has model\.dim"):
        HoldallClassifier(dim=4, config={"model.dim": 8}).fit(rows[FEATURES], rows.like)


def test_few_rows_are_not_learnt_by_heart(rows):
    few, others = rows[:400], rows[400:]
    fitted = HoldallClassifier().fit(few[FEATURES], few.click)
    constant = log_loss(others.click, np.full(len(others), few.click.mean()))
    assert log_loss(others.click, fitted.predict_proba(others[FEATURES])) < constant


@pytest.mark.parametrize("seed", range(4))
def test_classes_of_one_row_are_never_held_back(rows, seed):
    classes = np.r_[np.arange(2, 12), rows.click[10:600]]
    fitted = HoldallClassifier(epochs=1, random_state=seed).fit(rows[FEATURES][:600], classes)
    assert fitted.predict_proba(rows[FEATURES][:3]).shape == (3, 12)
