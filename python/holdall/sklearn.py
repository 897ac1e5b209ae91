"""Holdall's models as scikit-learn estimators. They need scikit-learn 1.6 or later, and PyArrow."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Literal

import numpy as np
import pyarrow
from joblib import effective_n_jobs
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from holdall._frames import Joins, as_arrow_table
from holdall._training import train

__all__ = ["HoldallClassifier", "HoldallRegressor"]

_WEIGHT = "sample_weight"
# The trainer's random tenth is too small a sample of fewer rows, and may take all of a class this rare.
_FEW_ROWS = 500
_FEW_OF_A_CLASS = 20


class _Estimator(BaseEstimator):  # type: ignore[misc]
    _task: Literal["classification", "regression"]

    def __init__(
        self,
        model: Literal["linear", "fm", "deepfm", "dlrm", "dcnv2"] = "deepfm",
        *,
        dim: int | None = None,
        hidden: Sequence[int] | None = None,
        epochs: int | None = None,
        kind: Mapping[str, str] | None = None,
        ignore: str | Sequence[str] = (),
        time: str | None = None,
        join: Joins | None = None,
        config: Mapping[str, Any] | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.model = model
        self.dim = dim
        self.hidden = hidden
        self.epochs = epochs
        self.kind = kind
        self.ignore = ignore
        self.time = time
        self.join = join
        self.config = config
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None) -> Any:
        """Trains, and stops early on `X_val` and `y_val`, or without those on rows that it holds back."""
        self.__dict__.pop("model_", None)
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together")
        features = self._features(X, reset=True)
        targets = self._targets(y, reset=True)
        # The names must not be those of any feature.
        prefix = "_" * max(len(name) - len(name.lstrip("_")) + 1 for name in features.column_names)
        labels = [f"{prefix}y{index}" for index in range(targets.shape[1])]
        weight = None if sample_weight is None else prefix + _WEIGHT

        weights = np.asarray(_weights(sample_weight, len(targets)))
        check_consistent_length(features, targets)
        strata = self._strata(targets, weights)

        def labelled(table: Any, its_targets: NDArray[Any], weights: Any) -> Any:
            check_consistent_length(table, its_targets)
            for name, values in zip(labels, its_targets.T, strict=True):
                table = table.append_column(name, pyarrow.array(values))
            return table if weight is None else table.append_column(weight, _weights(weights, len(table)))

        valid = None if X_val is None else labelled(self._features(X_val), self._targets(y_val), None)
        settings, seed = self._settings(), self._seed()
        rows = labelled(features, targets, sample_weight)
        is_scarce = len(rows) < _FEW_ROWS or np.unique(strata, return_counts=True)[1].min() < _FEW_OF_A_CLASS
        if valid is None and is_scarce and self.time is None and "data.holdout" not in settings:
            is_held = _held_back(
                np.where(weights > 0, strata, -1), 0.2 if len(rows) < _FEW_ROWS else 0.1, seed
            )
            rows, valid = rows.filter(~is_held), rows.filter(is_held) if is_held.any() else None
            # So few rows tell epochs apart less well.
            settings = {"train.patience": 4} | settings | ({"data.holdout": 0} if valid is None else {})
        self.model_ = train(
            rows,
            labels,
            valid=valid,
            model=self.model,
            join=self.join,
            ignore=self.ignore,
            kind=self.kind,
            weight=weight,
            time=self.time,
            epochs=self.epochs,
            seed=seed,
            threads=self._threads(),
            config=settings,
            progress=bool(self.verbose),
        )
        return self

    def _targets(self, y: Any, reset: bool = False) -> NDArray[np.float64]:
        """`[rows, labels]`."""
        raise NotImplementedError

    def _strata(self, targets: NDArray[np.float64], weights: NDArray[np.float64]) -> NDArray[np.intp]:
        """For each row, the kind of which a share is held back."""
        return np.zeros(len(targets), np.intp)

    def _features(self, X: Any, reset: bool = False) -> Any:
        is_frame = hasattr(X, "__arrow_c_stream__") and hasattr(X, "columns")
        X = validate_data(
            self, X, reset=reset, skip_check_array=is_frame, dtype=None, ensure_all_finite=False
        )
        table = as_arrow_table(X) if is_frame else _table_of_array(X)
        if reset:
            is_named = hasattr(self, "feature_names_in_") or isinstance(X, pyarrow.Table)
            self._names = table.column_names if is_named else [f"x{i}" for i in range(table.num_columns)]
        elif isinstance(X, pyarrow.Table) and table.column_names != self._names:
            raise ValueError(f"X has the columns {table.column_names}, and fit had {self._names}")
        return table.rename_columns(self._names)

    def _scores(self, X: Any) -> NDArray[np.float64]:
        check_is_fitted(self)
        threads = self._threads()
        scores = self.model_.predict(
            self._features(X), config=None if threads is None else {"threads": threads}
        )
        return scores.astype(np.float64).reshape(-1, len(self.model_.labels))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def _threads(self) -> int | None:
        return None if self.n_jobs is None else int(effective_n_jobs(self.n_jobs))

    def _settings(self) -> dict[str, Any]:
        own = {
            "model.dim": self.dim,
            "model.hidden": None if self.hidden is None else np.asarray(self.hidden).tolist(),
        }
        own = {key: value for key, value in own.items() if value is not None}
        settings = dict(self.config or {})
        for key in settings.keys() & {
            *own,
            "model.kind",
            "train.seed",
            "data.task",
            "data.label",
            "data.more_labels",
        }:
            raise ValueError(f"config has {key}, which {type(self).__name__} sets by its own arguments")
        return settings | own | {"data.task": self._task}


def _held_back(strata: NDArray[np.intp], share: float, seed: int) -> NDArray[np.bool_]:
    """That share of each stratum, rounded down, and none of stratum -1."""
    is_held = np.zeros(len(strata), bool)
    random = np.random.default_rng(seed)
    for stratum in np.unique(strata[strata >= 0]):
        rows = np.flatnonzero(strata == stratum)
        is_held[random.choice(rows, int(share * len(rows)), replace=False)] = True
    return is_held


def _table_of_array(array: NDArray[Any]) -> Any:
    columns = {}
    for index, values in enumerate(array.T):
        try:
            columns[str(index)] = pyarrow.array(values, from_pandas=True)
        except pyarrow.ArrowException as error:
            raise TypeError(
                f"column {index} of X must hold strings alone or numbers alone: {error}"
            ) from None
    return pyarrow.table(columns)


def _weights(weights: Any, rows: int) -> Any:
    if weights is None:
        return pyarrow.array(np.ones(rows))
    values = check_array(weights, ensure_2d=False, dtype=np.float64, input_name=_WEIGHT)
    if values.shape != (rows,):
        raise ValueError(f"{_WEIGHT} has the shape {values.shape}, and there are {rows} rows")
    if (values < 0).any():
        raise ValueError(f"{_WEIGHT} has a negative value")
    if not values.any():
        raise ValueError(f"every {_WEIGHT} is zero")
    return pyarrow.array(values)


class HoldallClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A classifier on a data frame or an array, whose ids and categories need no encoding.

    `y` has two classes, or more, or is a matrix of 0 and 1 with a column for each of several labels. More
    than two classes are each learnt against the rest, in one model.

    Args:
        model: The architecture.
        dim: The width of an embedding.
        hidden: The sizes of the hidden layers.
        epochs: The most passes over the data.
        kind: Overrides columns' kinds, as for `holdall.train`. An array's columns are "x0", "x1" and so on.
        ignore: Columns to leave out.
        time: Holds back the latest rows by this column.
        join: Side files, as for `holdall.train`.
        config: Any other settings, by dotted key.
        random_state: Decides everything random.
        n_jobs: How many threads to use. The default is `holdall.get_num_threads()`.
        verbose: Whether to show a progress bar.

    Attributes:
        model_: The `holdall.Model`, which can be saved, exported and served.
        classes_: The classes, in the order of `predict_proba`'s columns.
    """

    _task = "classification"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        tags.classifier_tags.multi_label = True
        return tags

    def _targets(self, y: Any, reset: bool = False) -> NDArray[np.float64]:
        y = check_array(y, ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(y)
        if reset:
            self._matrix_type = y.dtype if type_of_target(y) == "multilabel-indicator" else None
        if self._matrix_type is not None:
            if reset:
                self.classes_ = np.arange(y.shape[1])
            if y.shape[1:] != self.classes_.shape or not np.isin(y, (0, 1)).all():
                raise ValueError(f"y must have {len(self.classes_)} columns of 0 and 1, one for each label")
            return np.asarray(y, np.float64)
        y = column_or_1d(y, warn=True)
        if reset:
            self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise ValueError("y has one class only, so there is nothing to learn")
        if len(unknown := np.setdiff1d(y, self.classes_)):
            raise ValueError(f"y_val has the class {unknown[0]!r}, which y has not")
        return np.asarray(y[:, None] == self.classes_[1 if len(self.classes_) == 2 else 0 :], np.float64)

    def _strata(self, targets: NDArray[np.float64], weights: NDArray[np.float64]) -> NDArray[np.intp]:
        if self._matrix_type is not None:
            # A row goes by its rarest label.
            return np.asarray(
                np.where(targets == 1, targets.sum(axis=0), np.inf).argmin(axis=1) + targets.any(axis=1)
            )
        classes = np.asarray(targets[:, 0] if targets.shape[1] == 1 else targets.argmax(axis=1), np.intp)
        for unweighted in self.classes_[np.bincount(classes, weights) == 0]:
            raise ValueError(f"all rows of the class {unweighted} have the weight 0")
        return classes

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """`[rows, classes]`. With several labels, each column is one label's probability."""
        scores = self._scores(X)
        if self._matrix_type is not None:
            return scores
        if scores.shape[1] == 1:
            return np.hstack([1 - scores, scores])
        return np.asarray(scores / scores.sum(axis=1, keepdims=True))

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest class, or with several labels a matrix of 0 and 1."""
        probabilities = self.predict_proba(X)
        if self._matrix_type is not None:
            return (probabilities > 0.5).astype(self._matrix_type)
        return np.asarray(self.classes_[probabilities.argmax(axis=1)])


class HoldallRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A regressor with the arguments of `HoldallClassifier`. `y` may have several columns."""

    _task = "regression"

    def _targets(self, y: Any, reset: bool = False) -> NDArray[np.float64]:
        values = check_array(
            y, ensure_2d=False, dtype=np.float64, input_name="y", ensure_min_samples=2 if reset else 1
        )
        if reset:
            self._row_shape = values.shape[1:]
        if values.shape[1:] != self._row_shape:
            raise ValueError(f"y_val has rows of the shape {values.shape[1:]}, and y has {self._row_shape}")
        return np.asarray(values.reshape(len(values), -1))

    def predict(self, X: Any) -> NDArray[np.float64]:
        """The labels, in the shape that `fit` was given."""
        return self._scores(X).reshape(-1, *self._row_shape)
