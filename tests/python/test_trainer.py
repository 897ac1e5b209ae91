import logging

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import holdall
from scenarios import run_python


def test_it_gives_the_commands_model(command, model, ratings, tmp_path):
    epochs = []
    trained = holdall.train(
        ratings, "rating>=4", ignore=["weight", "day"], out=tmp_path / "m", on_epoch=epochs.append
    )
    predictions = trained.predict(ratings)
    assert predictions.dtype == np.float32
    assert (predictions == holdall.load(model).predict([ratings])).all()
    assert predictions == pytest.approx(command.predict(tmp_path / "m", ratings), abs=1e-6)
    assert epochs == trained.report["history"]
    assert trained.columns == {
        "user": "category",
        "item": "category",
        "rating": "label",
        "weight": "ignored",
        "day": "ignored",
    }
    labels = np.loadtxt(ratings, delimiter=",", skiprows=1, usecols=2) >= 4
    expected = {
        "rows": 4000,
        "auc": roc_auc_score(labels, predictions),
        "logloss": log_loss(labels, predictions),
    }
    assert trained.evaluate(ratings) == pytest.approx(expected, abs=1e-5)


def test_later_sources_of_settings_win(ratings, tmp_path):
    (tmp_path / "run.toml").write_text("train.epochs = 3\nmodel.dim = 4\nthreads = 1\n")
    threads = []
    with holdall.config.patch({"train.epochs": 4, "model.dim": 8, "model.kind": "dlrm", "model.hidden": [6]}):
        holdall.config.model.hidden.append(5)
        trained = holdall.train(
            ratings,
            "rating",
            epochs=1,
            kind={"weight": "category"},
            config=tmp_path / "run.toml",
            on_epoch=lambda _: threads.append(holdall.get_num_threads()),
        )
    found = [trained.settings[key] for key in ("train.epochs", "model.dim", "model.kind", "model.hidden")]
    assert (found, threads, trained.columns["weight"]) == ([1, 4, "dlrm", [6, 5]], [1], "category")
    assert holdall.config.codegen_config() == ""
    assert holdall.config.threads == 0


def test_read_settings_reach_prediction(model, ratings, tmp_path):
    odd = tmp_path / "odd.txt"
    odd.write_text(ratings.read_text().replace(",", "~"))
    loaded = holdall.load(model)
    expected = loaded.predict(ratings)
    assert (loaded.predict(odd, config={"read.delimiter": "~"}) == expected).all()
    with holdall.config.read.patch(delimiter="~"):
        assert (loaded.predict(odd) == expected).all()
    with pytest.raises(ValueError, match=r"model\.dim has no effect"):
        loaded.predict(ratings, config={"model.dim": 3})


def test_errors_are_pythons_own(model, ratings, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        holdall.train(tmp_path / "absent.csv")
    with pytest.raises(ValueError, match='no column "stars"'):
        holdall.train(ratings, "stars")
    with pytest.raises(AttributeError, match=r"did you mean 'model\.dim'"):
        holdall.train(ratings, config={"model.dims": 3})
    with pytest.raises(TypeError, match="must be a path, not float64"):
        holdall.train(np.zeros(3))
    with pytest.raises(ValueError, match="not a usable path"):
        holdall.train(f"{ratings}\0.gz")
    with pytest.raises(ZeroDivisionError):
        holdall.train(ratings, "rating", on_epoch=lambda _: 1 / 0, out=tmp_path / "stopped")
    assert list(tmp_path.iterdir()) == [tmp_path / "stopped"]
    assert [path.name for path in (tmp_path / "stopped").iterdir()] == ["checkpoints"]


def test_messages_go_to_the_logger(ratings, caplog):
    with caplog.at_level(logging.INFO, "holdall"):
        holdall.train(ratings, "rating", epochs=1)
    assert "epoch 1: train loss" in caplog.text
    assert "back" in caplog.text


def test_ctrl_c_stops_training_inside_an_epoch(command, tmp_path):
    command.run("generate", "--rows", 60_000, "--out", tmp_path / "log.tsv")
    printed = run_python(
        """
        import os, signal, sys, threading, holdall
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            # Left alone, one epoch of this would outlast the test's time limit.
            holdall.train(sys.argv[1], config={"model.hidden": [4096, 4096], "train.batch_size": 1})
        except KeyboardInterrupt:
            print("interrupted")
        """,
        tmp_path / "log.tsv",
    )
    assert printed == "interrupted"


def test_it_reaches_the_target_quality_on_real_data(real_data):
    folder = real_data / "movielens-100k"
    trained = holdall.train(folder / "train.csv", valid=folder / "valid.csv", test=folder / "test.csv")
    assert trained.report["test"]["auc"] > 0.79


def test_restoring_a_saved_config_leaves_a_models_way_of_reading(ratings, tmp_path):
    odd = tmp_path / "odd.txt"
    odd.write_text(ratings.read_text().replace(",", "~"))
    trained = holdall.train(odd, "rating", epochs=1, config={"read.delimiter": "~"})
    expected = trained.evaluate(odd)
    with holdall.config.patch(holdall.config.to_dict()):
        assert trained.evaluate(odd) == trained.evaluate(odd, config=holdall.config) == expected


def test_the_environment_beats_a_file_and_no_list_of_files_may_be_empty(ratings, tmp_path):
    (tmp_path / "run.toml").write_text("model.dim = 4\n")
    code = """
        import holdall, sys
        print(holdall.train(sys.argv[1], "rating", epochs=1, config=sys.argv[2]).settings["model.dim"])
    """
    assert run_python(code, ratings, tmp_path / "run.toml", env={"HOLDALL_MODEL_DIM": "8"}) == "8"
    with pytest.raises(ValueError, match="test holds no file"):
        holdall.train(ratings, "rating", test=tmp_path.glob("*.csv"))
