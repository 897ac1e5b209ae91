"""One command for every night: `holdall train DAY --init-from run --out run --resume`."""

import json
import shutil
import signal

import jobs
import numpy as np
import pandas as pd
import pytest
from runs import assert_same_run, contents, running, stop_after_epoch
from sklearn.metrics import log_loss

import holdall

USERS, ITEMS, CODES = (np.random.default_rng(0).normal(size=size) for size in (400, 100, 2000))


def day_of(number, rows=4000):
    rng = np.random.default_rng(number + 1)
    user, item, price = rng.integers(400, size=rows), rng.integers(100, size=rows), rng.random(rows).round(3)
    return pd.DataFrame(
        {
            "user": [f"u{its}" for its in user],
            "item": [f"i{its}" for its in item],
            "price": price,
            "label": (rng.logistic(size=rows) < USERS[user] + ITEMS[item] - price) * 1,
        }
    )


def scrambled(day):
    return day.assign(label=np.random.default_rng(0).permutation(day.label))


def nightly(folder, day, *flags):
    """The command's arguments. It writes the day beside the folder."""
    day.to_csv(folder.parent / "day.csv", index=False)
    return [folder.parent / "day.csv", "--init-from", folder, "--out", folder, "--resume", *flags]


def model_files(folder):
    return {name: data for name, data in contents(folder).items() if not name.startswith(".")}


def loss_of(folder, rows):
    return log_loss(rows.label, holdall.load(folder).predict(rows))


@pytest.fixture(scope="module")
def first_night(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nights") / "run"
    command.run("train", *nightly(folder, day_of(0, 10000)))
    return folder


@pytest.fixture
def run(first_night, tmp_path):
    return shutil.copytree(first_night, tmp_path / "run")


def test_over_ten_nights_the_model_never_gets_worse(command, tmp_path):
    folder, future, losses = tmp_path / "run", day_of(99, 40000), []
    days = [day_of(night) for night in range(10)]
    days[3], days[6] = scrambled(days[3]), days[6][:50]
    for night, day in enumerate(days):
        arguments = nightly(folder, day)
        if night % 2:
            with running(command, *arguments) as first_try:
                stop_after_epoch(first_try, 1, signal.SIGKILL if night == 5 else signal.SIGTERM)
        before = contents(folder) if night == 3 else None
        log = command.run("train", *arguments).stderr
        if night == 3:
            assert "keeping the starting model" in log
            assert model_files(folder).items() <= before.items()
        after = contents(folder)
        command.run("train", *arguments)
        assert contents(folder) == after
        losses.append(loss_of(folder, future))
    # Even a good day may move the loss on other rows up by chance, but not by a standard error.
    assert np.diff(losses).max() < 0.002
    assert losses[-1] < losses[0] - 0.02
    assert "nothing to do" in command.run("train", *nightly(folder, days[1])).stderr


@pytest.mark.parametrize(
    "spoil",
    [
        scrambled,
        lambda day: day.assign(label=1 - day.label),
        lambda day: day.assign(label=0),
        lambda day: day.assign(user=day.user.to_numpy()[::-1], item=day.item.to_numpy()[::-1]),
    ],
    ids=["scrambled", "inverted", "one class", "columns out of step"],
)
def test_a_bad_day_changes_nothing_however_large(command, run, spoil):
    before = contents(run)
    result = command.run("train", *nightly(run, spoil(day_of(1, 20000)), "--json"))
    assert "keeping the starting model" in result.stderr
    report = json.loads(result.stdout)
    assert (report["train"]["best_epoch"], report["valid"]) == (0, report["start"])
    assert report["train"]["epochs"] > 0
    assert model_files(run) == before


@pytest.mark.parametrize("rows", [1, 3, 40])
def test_a_tiny_day_of_one_class_does_no_harm(command, run, rows):
    future = day_of(99, 40000)
    before = loss_of(run, future)
    command.run("train", *nightly(run, day_of(1).assign(label=1)[:rows]))
    assert loss_of(run, future) < before + 0.002


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(
    "day", [day_of(0, 10000)[1:], pd.concat([day_of(1)] * 2)], ids=["sent again", "doubled"]
)
def test_rows_that_come_twice_do_not_reward_learning_by_heart(command, run, day, ranks):
    future = day_of(99, 40000)
    before = loss_of(run, future)
    result = jobs.run(
        [*jobs.launcher(command.program, "gloo", ranks), command.program, "train", *nightly(run, day)]
    )
    assert "does this data repeat its own rows" in result.stderr
    assert loss_of(run, future) < before + 0.006


def test_the_third_day_that_contradicts_the_model_replaces_it(command, run):
    def inverted(number):
        return day_of(number, 10000).assign(label=lambda day: 1 - day.label)

    def is_accepted(day):
        return command.json("train", *nightly(run, day))["train"]["best_epoch"] != 0

    days = [inverted(1), inverted(2), inverted(2), inverted(1), scrambled(inverted(3))]
    assert not any(map(is_accepted, days))
    assert [is_accepted(inverted(number)) for number in range(4, 8)] == [False, False, True, True]
    assert loss_of(run, inverted(9)) < 0.6
    assert model_files(run) == contents(run)


def test_a_bad_day_is_not_taken_just_because_two_harmless_ones_were_not(command, run):
    for number in (1, 2):
        frozen = ["--set", "sparse.learning_rate=0", "--set", "dense.learning_rate=0"]
        assert command.json("train", *nightly(run, day_of(number), *frozen))["train"]["best_epoch"] == 0
    good = shutil.copytree(run, run.with_name("good"))
    log = command.run("train", *nightly(run, day_of(3, 10000).assign(label=lambda day: 1 - day.label))).stderr
    assert ("judged by its own rows alone" in log, "labels contradict" in log) == (True, True)
    assert command.json("train", *nightly(good, day_of(3, 10000)))["train"]["best_epoch"] != 0


def test_a_new_column_that_gives_the_label_away_needs_a_choice(command, run):
    before = contents(run)
    leaky = day_of(1).assign(sale=lambda day: np.where(day.label, "yes", ""))
    assert 'the new column "sale" alone explains 100%' in command.error("train", *nightly(run, leaky))
    assert contents(run) == before
    assert command.json("train", *nightly(run, leaky, "--ignore", "sale"))["train"]["best_epoch"] != 0
    assert 'has no column "sale"' in command.run("train", *nightly(run, day_of(2))).stderr
    command.run("train", *nightly(run, leaky[1000:]))
    assert "sale" not in holdall.load(run).columns


@pytest.mark.parametrize("at_first", ["", "NA", 0])
def test_a_column_that_is_blank_on_the_first_night_is_learnt_later(command, tmp_path, at_first):
    def day(number):
        cost = np.random.default_rng(number).normal(size=4000).round(3)
        return day_of(number).assign(
            cost=cost, label=lambda its: np.where(abs(cost) > 1, cost > 0, its.label) * 1
        )

    folder = tmp_path / "run"
    command.run("train", *nightly(folder, day(0).assign(cost=at_first)))
    before = loss_of(folder, day(9))
    command.run("train", *nightly(folder, day(1)))
    assert holdall.load(folder).columns["cost"] == "number"
    assert loss_of(folder, day(9)) < before - 0.1


def test_the_rows_that_are_held_back_may_be_deleted(command, run):
    (run / "held_back.safetensors").unlink()
    assert "earlier runs held back" not in command.run("train", *nightly(run, day_of(1))).stderr


def test_a_day_whose_tastes_have_changed_is_taken(command, run):
    """Half of the items are new, and the users have partly changed their minds."""
    rng = np.random.default_rng(5)
    user, item = rng.integers(400, size=30000), rng.integers(50, 150, size=30000)
    score = 0.6 * USERS[user] + 0.8 * CODES[user] + np.append(ITEMS, CODES[-50:])[item]
    rows = {"user": [f"u{its}" for its in user], "item": [f"i{its}" for its in item], "price": 0.5}
    day = pd.DataFrame(rows | {"label": (rng.logistic(size=30000) < score) * 1})
    before = loss_of(run, day[20000:])
    command.run("train", *nightly(run, day[:20000]))
    assert loss_of(run, day[20000:]) < before - 0.05


@pytest.mark.parametrize(("ranks", "servers"), [(1, 0), (2, 0), (3, 1)])
def test_the_starting_model_is_scored_as_it_predicts_and_copied_if_it_stays(
    command, run, tmp_path, ranks, servers
):
    valid = day_of(7).assign(user=lambda day: day.user.replace("u1", "new"), extra=0.5)
    valid.to_csv(tmp_path / "valid.csv", index=False)
    day = scrambled(day_of(1)).assign(
        user=lambda day: day.user.replace("u2", "new"), extra=np.arange(4000) / 7
    )
    day.to_csv(tmp_path / "day.csv", index=False)
    held_out = ["--valid", tmp_path / "valid.csv", "--test", tmp_path / "valid.csv"]
    arguments = [tmp_path / "day.csv", *held_out, "--init-from", run, "--out", tmp_path / "next", "--resume"]
    arguments += ["--set", f"servers.count={servers}"]
    result = jobs.train(command.program, ranks, *arguments)
    for scores in ("start", "valid", "test"):
        assert result[scores]["logloss"] == pytest.approx(loss_of(run, valid), abs=1e-6)
    assert contents(tmp_path / "next")["weights.safetensors"] == contents(run)["weights.safetensors"]
    repeat = jobs.train(command.program, ranks, *arguments)
    assert repeat["train"]["repeat"]
    assert repeat["test"] == pytest.approx(result["test"])


def test_python_returns_the_starting_model_if_it_stays(run):
    model = holdall.train(scrambled(day_of(1)), init_from=run)
    assert model.report["train"]["best_epoch"] == 0
    np.testing.assert_array_equal(model.predict(day_of(2)), holdall.load(run).predict(day_of(2)))
    arguments = {"init_from": run, "out": run, "resume": True}
    first, again = (holdall.train(day_of(1), **arguments) for _ in range(2))
    assert again.report["train"] == first.report["train"] | {"repeat": True}
    np.testing.assert_array_equal(again.predict(day_of(2)), first.predict(day_of(2)))


def test_a_missing_starting_model_is_accepted_only_in_place(command, tmp_path):
    day = nightly(tmp_path / "run", day_of(0))[0]
    assert "cannot open the model" in command.error(
        "train", day, "--init-from", "rnu", "--out", "run", cwd=tmp_path
    )
    assert [path.name for path in tmp_path.iterdir()] == ["day.csv"]
    command.run("train", day, "--init-from", tmp_path / "run", "--out", "./run/", cwd=tmp_path)


def test_a_new_day_sets_an_unfinished_one_aside(command, run, first_night, tmp_path):
    flags = ["--set", "train.patience=20"]
    with running(command, *nightly(run, day_of(1), *flags)) as process:
        stop_after_epoch(process, 1)
    unfinished = {name: data for name, data in contents(run).items() if name.startswith("checkpoints/step-")}
    log = command.run("train", *nightly(run, day_of(2), *flags)).stderr
    step = run / next(iter(unfinished)).rpartition("/")[0]
    assert f"which had other training rows; its model stays in {step}" in log
    assert unfinished.items() <= contents(run).items()
    assert loss_of(step, day_of(3)) < 0.69

    shutil.rmtree(step)
    command.run("train", *nightly(run, day_of(2), *flags))
    direct = shutil.copytree(first_night, tmp_path / "direct")
    command.run("train", *nightly(direct, day_of(2), *flags))
    assert_same_run(run, direct)


def test_every_row_is_trained_on_in_the_end_and_exports_hold_none(command, tmp_path):
    folder, trained = tmp_path / "run", 0
    for night in range(5):
        day = day_of(night).assign(time=1_700_000_000 + 86_400 * night + 20 * np.arange(4000))
        day.loc[100, "item"] = "once_a_day"
        day.loc[3900:, "item"] = f"late_{night}"
        result = command.json("train", *nightly(folder, day, "--time", "time"))
        assert result["train"]["best_epoch"] != 0
        trained += result["train"]["rows"]
    assert trained == 5 * 4000 - 2 * 400
    model = holdall.load(folder)
    assert {"once_a_day", "late_0", "late_1", "late_2"} <= set(model.vectors("item").ids)
    model.export(tmp_path / "small")
    assert b"late_4" in contents(folder)["held_back.safetensors"]
    assert not any(b"late_4" in data for data in contents(tmp_path / "small").values())


@pytest.mark.parametrize("kind", ["linear", "fm", "deepfm", "dlrm", "dcnv2"])
def test_new_columns_are_taken_up_and_may_be_missing(command, tmp_path, kind):
    def with_more(day, codes):
        rng = np.random.default_rng(len(day))
        discount = (day.label * 0.3 + rng.random(len(day))).round(3)
        return day.assign(code=[f"c{its}" for its in codes], discount=discount, note="x")

    folder = tmp_path / "run"
    first = day_of(0).assign(code=[f"c{its}" for its in range(4000)])
    command.run("train", *nightly(folder, first, "--model", kind))
    assert holdall.load(folder).columns["code"] == "ignored"
    before = loss_of(folder, first)
    day = with_more(day_of(1), np.arange(4000) % 50)[["discount", "code", "note", *day_of(1).columns]]
    first.to_csv(tmp_path / "valid.csv", index=False)
    probe = command.json("train", *nightly(folder, day)[:3], "--valid", tmp_path / "valid.csv", "--epochs", 1)
    assert probe["start"]["logloss"] == pytest.approx(before, abs=1e-6)

    log = command.run("train", *nightly(folder, day, "--ignore", "note")).stderr
    assert '"discount" as a number, "code" as a category' in log
    model, later = holdall.load(folder), with_more(day_of(2, 3000), np.arange(3000) % 50)
    assert loss_of(folder, later) < loss_of(folder, day_of(2, 3000)) - 0.02
    np.testing.assert_array_equal(
        model.predict(later.drop(columns="discount")), model.predict(later.assign(discount=np.nan))
    )
