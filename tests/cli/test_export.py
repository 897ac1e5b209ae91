"""Exported models, and the ids and vectors of a table. NumPy decodes the files as the docs describe them."""

import csv
import io
import json
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from servers import eventually, serving

import holdall as package

SAVED = Path(__file__).parent / "saved"


def decoded(rows, precision, dim):
    if rows.dtype != np.uint8:
        return rows.astype(np.float32)
    scale, bias = rows[:, :4].copy().view(np.float16).astype(np.float32).T[:, :, None]
    codes = rows[:, 4:]
    if precision == "int4":
        codes = np.stack([codes & 15, codes >> 4], 2).reshape(len(rows), -1)
    return scale * codes[:, :dim] + bias


@pytest.mark.parametrize(
    ("precision", "share"), [("fp32", 0), ("fp16", 2e-3), ("int8", 3e-3), ("int4", 0.04)]
)
def test_rows_and_predictions_follow_the_model(holdall, model, ratings, tmp_path, precision, share):
    out = tmp_path / "small"
    sizes = holdall.json("export", model, "--out", out, "--precision", precision)
    assert sizes["bytes"] == sum(file.stat().st_size for file in out.iterdir()) < sizes["source_bytes"] * 0.6
    assert {table["precision"] for table in holdall.json("inspect", out)["tables"]} == {precision}
    exact = load_file(model / "weights.safetensors")["table.item.weight"]
    rows = decoded(load_file(out / "weights.safetensors")["table.item.weight"], precision, 17)
    assert (abs(rows - exact) <= share * np.ptp(exact, axis=1, keepdims=True)).all()
    table = package.load(out).vectors("item")
    np.testing.assert_allclose(np.c_[table.vectors, table.linear_weights], rows[1:], atol=1e-7)
    predictions = holdall.predict(out, ratings)
    assert predictions == pytest.approx(holdall.predict(model, ratings), abs=2 * share)

    package.load(model).export(tmp_path / "python", precision)
    package.load(out).save(tmp_path / "copy")
    for name in ("python", "copy"):
        assert (tmp_path / name / "model.json").read_text() == (out / "model.json").read_text()
    holdall.run("report", out)


def test_shards_are_joined_and_short_rows_stay_floats(holdall, ratings, tmp_path):
    rows = tmp_path / "rows.csv"
    rows.write_text("user,price,tags,size\nu0,0.1,a,S\nu2,0.9,c|b,L\nu77,,new|a,M\n")
    holdall.run("export", SAVED / "version-2", "--out", tmp_path / "whole")
    assert holdall.predict(tmp_path / "whole", rows) == holdall.predict(SAVED / "version-2", rows)
    package.train(ratings, "rating", model="linear", epochs=1).export(tmp_path / "linear", "int8")
    assert set(json.loads((tmp_path / "linear/model.json").read_text())["row_formats"].values()) == {"fp16"}


def test_an_export_destroys_nothing_and_is_not_trained(holdall, model, ratings, tmp_path):
    out = tmp_path / "small"
    assert "can still be trained" in holdall.error("export", model, "--out", model)
    newer = shutil.copytree(model, tmp_path / "newer")
    (newer / "model.json").write_text('{"format": "holdall-model", "version": 99}')
    assert "cannot be read" in holdall.error("export", model, "--out", newer)
    shutil.rmtree(newer)
    assert "int8" in holdall.error("export", model, "--out", out, "--precision", "int3")
    holdall.run("export", model, "--out", out, "--no-ids")
    assert "without the text of its ids" in holdall.error("vectors", out, "item")
    assert "cannot be trained" in holdall.error("train", ratings, "--init-from", out)
    before = (out / "model.json").read_text()
    small_disk = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))}
    assert "weights.safetensors" in holdall.error("export", model, "--out", out, status=1, **small_disk)
    assert (out / "model.json").read_text() == before
    assert [path.name for path in tmp_path.iterdir()] == ["small"]


def test_mapped_rows_that_are_damaged_or_overwritten_give_no_numbers(holdall, model, ratings, tmp_path):
    out = tmp_path / "small"
    holdall.run("export", model, "--out", out, "--precision", "int8")
    loaded, weights = package.load(out), out / "weights.safetensors"
    assert str(weights) in Path("/proc/self/maps").read_text()
    content = weights.read_bytes()
    for damaged in (content[:-1] + bytes([content[-1] ^ 1]), b""):
        weights.write_bytes(damaged)
        assert "weights.safetensors" in holdall.error("predict", out, ratings)
        with pytest.raises(RuntimeError, match="overwritten while it was in use"):
            loaded.predict(ratings)


def test_a_server_follows_exports(holdall, model, tmp_path):
    out, row = tmp_path / "small", {"user": "3", "item": "i4"}
    (tmp_path / "row.csv").write_text("user,item\n3,i4\n")
    holdall.run("export", model, "--out", out, "--precision", "int4")
    holdall.run("export", model, "--out", tmp_path / "other", "--precision", "fp16")

    def expected():
        return pytest.approx(holdall.predict(out, tmp_path / "row.csv"), abs=1e-7)

    with serving(holdall, out, "serve.watch_interval=0.02") as server:
        assert server.predict([row]) == expected()
        for replace in (
            lambda: holdall.run("export", model, "--out", out, "--precision", "int8"),
            lambda: shutil.copytree(tmp_path / "other", out, dirs_exist_ok=True, copy_function=shutil.copy),
        ):
            version = server.version()
            replace()
            eventually(lambda: server.version() != version)  # noqa: B023
            assert server.predict([row]) == expected()
        last = server.predict([row])
        for path in out.iterdir():
            path.write_bytes(b"")
            assert server.predict([row]) == last
            server.predict([{"user": f"{path.name}{n}", "item": f"I{n}"} for n in range(500)])


def test_each_id_comes_with_its_own_vector(holdall, tmp_path):
    ids = ["=1+1", "a,b", "Ünï", "17", "", "NA"]
    lines = [[n % 2, ids[n % 6], f"t{n % 5}|u", n / 7, f"2024-0{1 + n % 3}-01"] for n in range(300)]
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["label", "id", "tags", "price", "day"], *lines, [1, "17.0", "", 1, ""]])
    holdall.run("train", tmp_path / "rows.csv", "--model", "linear", "--epochs", 2, "--out", tmp_path / "run")
    model = package.load(tmp_path / "run")
    table = model.vectors("id")
    assert sorted(table.ids) == sorted(ids)
    # In a linear model, rows that differ only in the id have logits that differ by its weight.
    with (tmp_path / "new.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["id", "tags", "price", "day"], *([its, "", 1, ""] for its in table.ids)])
    chances = model.predict(tmp_path / "new.csv")
    assert (
        np.ptp(np.log(chances / (1 - chances)) - table.linear_weights) < 1e-5 < np.ptp(table.linear_weights)
    )
    assert sorted(model.vectors("tags").ids) == ["t0", "t1", "t2", "t3", "t4", "u"]
    assert sorted(model.vectors("day[month]").ids) == ["1", "2", "3"]
    assert (np.diff(np.float64(model.vectors("price").ids)) > 0).all()

    printed = list(csv.DictReader(io.StringIO(holdall.run("vectors", tmp_path / "run", "id").stdout)))
    assert [row["id"] for row in printed] == [its.replace("=", "'=") for its in table.ids]
    np.testing.assert_array_equal(np.float32([row["linear_weight"] for row in printed]), table.linear_weights)
    assert holdall.json("vectors", tmp_path / "run", "id")["ids"] == table.ids
    assert '"tags"' in holdall.error("vectors", tmp_path / "run", "tag")


def test_an_old_model_learns_the_text_of_the_ids_that_come_again(holdall, tmp_path):
    label = holdall.json("inspect", SAVED / "version-3")["label"]
    (tmp_path / "rows.csv").write_text(f"{label},user,when,new\n" + "1,u0,,yes\n0,u9,,no\n" * 20)
    model = package.train(
        tmp_path / "rows.csv", init_from=SAVED / "version-3", epochs=1, config={"data.holdout": 0}
    )
    assert set(model.vectors("user").ids) == {"u0", "u9", None}
