"""What a model predicts for ids that it has never seen."""

import random

import numpy as np
import pandas as pd
import pytest


@pytest.mark.parametrize("column", ["i{}", "i{}|common"], ids=["category", "list"])
def test_a_new_item_is_not_taken_for_a_rare_one(holdall, tmp_path, column):
    """The items that occur once are never clicked, and the others half the time."""
    rng = random.Random(0)
    rows = [(int(rng.random() < 0.2 + 0.6 * (item % 2)), item) for item in rng.choices(range(200), k=20000)]
    rows += [(0, item) for item in range(200, 300)]
    text = "label,item\n" + "".join(f"{label},{column.format(item)}\n" for label, item in rows)
    (tmp_path / "new.csv").write_text(f"item\n{column.format(999)}\n")

    def predict(*settings):
        holdall.run("train", "-", *settings, "--out", tmp_path / "run", input=text)
        return holdall.predict(tmp_path / "run", tmp_path / "new.csv")[0]

    # The prediction varies by about 0.02 from seed to seed.
    assert np.mean([predict("--seed", seed) for seed in range(4)]) == pytest.approx(0.47, abs=0.07)
    assert predict("--set", "train.hide_ids=0") < 0.2


def test_withheld_films_do_as_well_as_without_their_ids(holdall, real_data, tmp_path):
    rows = pd.read_csv(real_data / "movielens-100k/train.csv", dtype=str)
    films = rows.item_id.unique()
    is_new = rows.item_id.isin(np.random.default_rng(0).choice(films, len(films) // 10, replace=False))
    rows[~is_new].to_csv(tmp_path / "known.csv", index=False)
    rows[is_new].to_csv(tmp_path / "new.csv", index=False)
    run = ["train", tmp_path / "known.csv", "--test", tmp_path / "new.csv"]
    with_ids, without = (
        holdall.json(*run, *more)["test"]["logloss"] for more in ([], ["--ignore", "item_id"])
    )
    assert with_ids < without + 0.01
