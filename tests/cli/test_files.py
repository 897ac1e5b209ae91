"""Files as people save them."""

import bz2
import codecs
import csv
import datetime
import functools
import gzip
import io
import json
import lzma
import random
import re
import tarfile
import zipfile

import pyarrow as pa
import pytest

MESSY = {
    "messy/alexa-reviews.tsv": (398, "feedback", 375),
    "messy/avazu-short-header.csv": (1000, "click", 146),
    "messy/bank-marketing.csv": (1000, "y", 102),
    "messy/book-crossing-cr.csv": (3000, "Book-Rating", None),
    "messy/book-crossing-latin1.csv": (3000, "book-rating", None),
    "messy/clothing-reviews.csv": (400, "Recommended IND", 330),
    "messy/criteo-floats.csv": (600, "Label", 126),
    "messy/criteo.ffm": (200, "1", 48),
    "messy/diginetica-views.csv": (3000, "timeframe", None),
    "messy/filmtrust-ratings.txt": (5000, "3", None),
    "messy/ml-100k.inter": (5000, "rating", None),
    "messy/ml-1m-ratings.dat": (5000, "3", None),
    "movielens-100k/original/u.data": (100_000, "3", None),
    "movielens-100k/original/u.item": (1682, "7", None),
    "movielens-100k/original/u.user": (943, "c3==F", None),
    "avazu/first-10k.csv": (9999, "click", 1706),
    "avazu/random-10k.csv": (10_000, "click", 1616),
}


@pytest.mark.parametrize("name", MESSY)
def test_real_files_are_read_whole(holdall, real_data, tmp_path, name):
    rows, label, ones = MESSY[name]
    options = [real_data / name, "--label", label]
    if "short-header" in name:
        assert "read.unnamed_column=first" in holdall.error("inspect", *options)
        options += ["--set", "read.unnamed_column=first"]
    if name.endswith(("latin1.csv", "u.item")):
        assert "read.encoding" in holdall.error("inspect", *options)
        options += ["--set", "read.encoding=latin1"]
    summary = holdall.json("inspect", *options)
    assert summary["rows"] == rows
    [mean] = [column["mean"] for column in summary["columns"] if column["kind"] == "label"]
    assert ones is None or round(mean * rows) == ones
    holdall.run("train", *options, "--epochs", 1, "--model", "fm", "--out", tmp_path / "run")
    assert len(holdall.predict(tmp_path / "run", real_data / name)) == rows


@pytest.fixture(scope="module")
def table():
    rng = random.Random(0)
    rows = [["label", "user", "country", "price", "day", "new"]]
    for _ in range(600):
        day = datetime.date(2024, 1, 1) + datetime.timedelta(rng.randrange(300))
        user, price = rng.choice(["aB", "ab", "Жé", 'x,"y"']), rng.choice(["", round(3000 * rng.random(), 2)])
        label = int(rng.random() < (0.9 if day.weekday() >= 5 else 0.1))
        rows.append([label, user, rng.choice(["NA", "DE", ""]), price, day, rng.random() < 0.5])
    return rows


def text_of(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def in_german(table):
    def cells(label, user, country, price, day, new):
        price = f"{price:,}".translate(str.maketrans(",.", ".,")) if price else "#N/A"
        return ["no", "Yes"][label], user, country, price, f"{day:%d.%m.%Y}", str(new).upper()

    header = [name.upper() for name in table[0]]
    return text_of([["Report"], [], header, *(cells(*row) for row in table[1:]), [""] * 6], delimiter=";")


def with_zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


@pytest.fixture(scope="module")
def clean(holdall, table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    (folder / "data.csv").write_text(text_of(table))
    result = holdall.json("train", folder / "data.csv", "--epochs", 8, "--out", folder / "run")
    return folder / "run", holdall.predict(folder / "run", folder / "data.csv"), result


def zipped(*contents):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("__MACOSX/._0.csv", "attributes")
        for number, data in enumerate(contents):
            file.writestr(f"{number}.csv", data)
    return archive.getvalue()


def tarred(data):
    archive, entry = io.BytesIO(), tarfile.TarInfo("data.csv")
    entry.size = len(data)
    with tarfile.open(fileobj=archive, mode="w:gz") as file:
        file.addfile(entry, io.BytesIO(data))
    return archive.getvalue()


def with_long_window(data):
    """A frame that asks for 2 GiB, as `zstd --long=31` writes it, with one block of plain bytes."""
    return b"\x28\xb5\x2f\xfd\x00" + bytes([21 << 3]) + (len(data) << 3 | 1).to_bytes(3, "little") + data


PACKINGS = {
    "gzip": gzip.compress,
    "zstd": with_zstd,
    "zstd --long": with_long_window,
    "xz": lzma.compress,
    "bzip2": bz2.compress,
    "zip": zipped,
    "tar.gz": tarred,
}

SAVINGS = {
    **{name: lambda table, pack=pack: pack(text_of(table).encode()) for name, pack in PACKINGS.items()},
    "decomposed accents": lambda table: text_of(table).replace("é", "e\u0301").encode(),
    "dollars": lambda table: text_of(
        [table[0], *([*row[:3], row[3] and f"${row[3]:,.2f}", *row[4:]] for row in table[1:])]
    ).encode(),
    "totals": lambda table: text_of(
        [
            *table,
            [sum(row[0] for row in table[1:]), "Total", "", sum(row[3] or 0 for row in table[1:]), "", ""],
        ]
    ).encode(),
    "a German spreadsheet": lambda table: in_german(table).encode("utf-8-sig"),
    "two zstd frames": lambda table: (
        with_zstd(text_of(table[:9]).encode()) + with_zstd(text_of(table[9:]).encode())
    ),
    "quoted, with CR": lambda table: text_of(table, quoting=csv.QUOTE_ALL, lineterminator="\r").encode(),
    "row numbers": lambda table: text_of(
        [[number or "No.", *row] for number, row in enumerate(table)]
    ).encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_copy_gives_the_clean_files_model_and_predictions(holdall, table, clean, tmp_path, saving):
    model, expected, _ = clean
    (tmp_path / "copy").write_bytes(SAVINGS[saving](table))
    assert holdall.predict(model, tmp_path / "copy") == expected
    holdall.run("train", tmp_path / "copy", "--epochs", 8, "--out", tmp_path / "run")
    assert holdall.predict(tmp_path / "run", tmp_path / "copy") == expected


def test_a_line_of_separators_is_a_row_only_where_no_label_tells(holdall, table, clean):
    rows = [table[0], table[1], [""] * 6, table[2]]
    for first_column, count in [(0, 2), (1, 3)]:
        text = text_of([row[first_column:] for row in rows])
        assert holdall.json("predict", clean[0], "-", input=text)["rows"] == count


def test_a_file_that_leaves_a_doubt_is_read_as_the_training_data_was(holdall, tmp_path):
    header = "label\tprice\tday\n"
    lines = [f"{n % 2}\t{n % 2 * 2500},5\t{1 + n % 28}/{1 + n % 5}/2024\n" for n in range(300)]
    holdall.run("train", "-", "--epochs", 2, "--out", tmp_path / "run", input=header + "".join(lines))
    clear = holdall.run("predict", tmp_path / "run", "-", input=header + "1\t2500\t2024-03-05")
    doubtful = holdall.run("predict", tmp_path / "run", "-", input=header + "1\t2.500\t05/03/2024")
    assert (doubtful.stdout, doubtful.stderr.count("as in the training data")) == (clear.stdout, 2)


def test_values_in_another_spelling_and_swallowed_rows_draw_a_warning(holdall, table, clean):
    for words, warning in [
        ("ft", ""),
        (("FALSCH", "WAHR"), 'column "new" has values that the model does not'),
    ]:
        text = text_of([table[0], *([*row[:5], words[row[5]]] for row in table[1:])])
        log = holdall.run("predict", clean[0], "-", input=text).stderr
        assert warning in log if warning else not log
    text = 'label,user\n1,"a\n0,b\n1,15"\n0,c\n'
    assert "look like 2 more rows" in holdall.run("inspect", "-", input=text).stderr


def test_unknown_values_are_counted_over_the_whole_input(holdall, tmp_path):
    def rows(users):
        return "label,user\n" + "".join(f"{n % 2},{user}\n" for n, user in enumerate(users))

    known = [f"ann{n}" for n in range(50)]
    holdall.run("train", "-", "--epochs", 1, "--out", tmp_path / "run", input=rows(known * 40))
    for users in (["new"], ["new"] * 5000, [*known, "new", "newer"]):
        assert holdall.run("predict", tmp_path / "run", "-", input=rows(users)).stderr == ""
    late = known * 3000 + [user.upper() for user in known] * 3000
    [warning] = holdall.run("predict", tmp_path / "run", "-", input=rows(late)).stderr.splitlines()
    assert re.search(r'"user" .* 150,000 of 300,000.*"ANN(\d+)" nearly matches the known "ann\1"', warning)


@pytest.mark.parametrize("meaning", ["id", "amount"])
def test_a_wrong_guess_about_whole_numbers_costs_nothing(holdall, tmp_path, meaning):
    rng = random.Random(0)
    effects = [rng.gauss(0, 2) for _ in range(3000)]
    rows = [["label", "x"]]
    for _ in range(20_000):
        # Ids that are numbered by popularity look like counts, and even amounts look like ids.
        value = int(300 ** rng.random()) if meaning == "id" else rng.randrange(3000)
        effect = effects[value] if meaning == "id" else value / 750 - 2
        rows.append([int(rng.gauss(effect, 1.5) > 0), value])
    kind = "category" if meaning == "id" else "number"
    guessed, told = (
        holdall.json("train", "-", "--out", tmp_path / "run", *options, input=text_of(rows))["valid"]["auc"]
        for options in ([], ["--kind", f"x={kind}"])
    )
    assert guessed > told - 0.005


def test_a_libsvm_feature_survives_an_outlier_and_an_offset(holdall, tmp_path):
    def auc(offset, first):
        rng = random.Random(0)
        values = [rng.gauss(0, 1) for _ in range(5000)]
        lines = [
            f"{int(rng.gauss(value, 1) > 0)} {rng.randrange(9)}:1 20:{value + offset}\n" for value in values
        ]
        text = f"1 1:1 20:{first}\n" + "".join(lines)
        return holdall.json("train", "-", "--out", tmp_path / "run", input=text)["valid"]["auc"]

    plain = auc(0, 1)
    assert plain > 0.8
    assert [auc(0, 1e9), auc(1e6, 1e6 + 1)] == pytest.approx([plain, plain], abs=0.005)


def test_dates_become_features(holdall, clean):
    model, _, result = clean
    assert result["valid"]["auc"] > 0.8
    rows = {table["name"]: table["rows"] - 1 for table in holdall.json("inspect", model)["tables"]}
    assert (rows["user"], rows["country"], rows["day[weekday]"], rows["day[month]"]) == (4, 3, 7, 10)


@pytest.mark.parametrize("encoding", ["GB18030", "UTF-16", "UTF-16BE", "UTF-32"])
def test_another_encoding_must_be_named(holdall, table, clean, tmp_path, encoding):
    model, expected, _ = clean
    path = tmp_path / "copy"
    mark = codecs.BOM_UTF16_BE if encoding == "UTF-16BE" else b""
    path.write_bytes(gzip.compress(mark + text_of(table).encode(encoding)))
    assert holdall.predict(model, path, "--set", f"read.encoding={encoding}") == expected
    for command in (["train", path], ["predict", model, path]):
        assert re.search(r"copy:\d+: .* read.encoding", holdall.error(*command))
    assert "is unknown" in holdall.error("inspect", path, "--set", "read.encoding=klingon")


@pytest.mark.parametrize("packing", sorted(PACKINGS.keys() - {"zstd --long"}))
def test_damaged_compression_is_refused(holdall, table, tmp_path, packing):
    data = PACKINGS[packing](text_of(table).encode())
    middle = len(data) // 2
    (tmp_path / "cut").write_bytes(data[:middle])
    assert re.search("cut short|damaged", holdall.error("inspect", tmp_path / "cut"))
    # That zstd frame has no checksum.
    if packing != "zstd":
        (tmp_path / "changed").write_bytes(data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :])
        assert "changed" in holdall.error(
            "inspect", tmp_path / "changed", "--set", "read.skip_bad_lines=true"
        )


@pytest.mark.parametrize(
    "pack", [bz2.compress, lzma.compress, functools.partial(pa.compress, codec="lz4", asbytes=True)]
)
def test_a_later_stream_is_read_or_refused(holdall, table, tmp_path, pack):
    first, second = pack(text_of(table[:300]).encode()), pack(text_of(table[300:]).encode())
    (tmp_path / "data").write_bytes(first + second)
    assert holdall.json("inspect", tmp_path / "data")["rows"] == 600
    for rest in (b"?" + second[1:], b"\0" + second, second[:3], b"1,plain,text"):
        (tmp_path / "data").write_bytes(first + rest)
        assert "damaged or cut short" in holdall.error("inspect", tmp_path / "data")


def test_numbers_in_another_unit_draw_a_warning(holdall, tmp_path):
    def rows(percent, year):
        lines = (f"{n % 2},{n % 40 * 10}% ,{year}-01-{1 + n % 28:02}\n" for n in range(2000))
        text = "label,ratio,day\n" + "".join(lines)
        return text if percent else re.sub(r"(\d+)% ", lambda match: str(int(match[1]) / 100), text)

    holdall.run("train", "-", "--epochs", 1, "--out", tmp_path / "run", input=rows(False, 2024))
    assert holdall.run("predict", tmp_path / "run", "-", input=rows(False, 2025)).stderr == ""
    ratio, day = holdall.run("predict", tmp_path / "run", "-", input=rows(True, 2001)).stderr.splitlines()
    assert re.search('"ratio" has values far outside .* from 0 to 3.9: 1,900 of 2,000', ratio)
    assert re.search('"day" .* from 2024-01-01 to 2024-01-28: .* read as 2001-01-', day)


def test_an_archive_of_several_files_is_refused(holdall, table, tmp_path):
    (tmp_path / "both.zip").write_bytes(zipped(text_of(table), text_of(table)))
    assert '"1.csv"' in holdall.error("inspect", tmp_path / "both.zip")


def test_folders_patterns_and_standard_input(holdall, table, clean, tmp_path):
    model, expected, _ = clean
    for part in range(12):
        path = tmp_path / f"month={part // 6}" / f"day_{part}.csv"
        path.parent.mkdir(exist_ok=True)
        path.write_text(text_of([table[0], *table[1 + 50 * part :][:50]]))
    for name, text in [("_SUCCESS", "done"), (".day_0.csv.crc", "crc"), ("empty.csv", "")]:
        (tmp_path / name).write_text(text)
    (tmp_path / "a.csv").write_text(text_of(table[:1]))
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(b""))
    assert holdall.json("inspect", tmp_path)["columns"][-1]["name"] == "month"
    assert holdall.predict(model, tmp_path) == holdall.predict(model, tmp_path / "month*/*.csv") == expected
    assert holdall.json("inspect", tmp_path)["rows"] == 600
    assert holdall.json("predict", model, "-", input=text_of(table))["predictions"] == expected
    assert "no file matches" in holdall.error("train", tmp_path / "*.tsv")
    assert "standard input:3" in holdall.error("train", "-", input="label,a\n1,x\n0\n")


def test_bad_lines_stop_a_run_or_are_counted_and_keep_their_place(holdall, table, clean, tmp_path):
    model, expected, _ = clean
    lines = text_of(table).splitlines()
    lines[3:3] = ["1,ab", '1,"ab"x,DE,1,2024-01-01,True', "1,ab,DE,cheap,2024-01-01,True"]
    path, skip = tmp_path / "bad.csv", ["--set", "read.skip_bad_lines=true"]
    path.write_text("\n".join(lines))
    assert "bad.csv:5" in holdall.error("train", path)
    trained = holdall.run("train", path, "--epochs", 8, "--out", tmp_path / "run", *skip)
    assert "skipped 3 bad line(s) of 603; the first is" in trained.stderr
    assert "bad.csv:5" in holdall.error("predict", tmp_path / "run", path)
    assert holdall.json("predict", tmp_path / "run", path, *skip)["predictions"] == [
        *expected[:2],
        *[None] * 3,
        *expected[2:],
    ]
    printed = holdall.run("predict", model, path, "--keep", "country", *skip).stdout.splitlines()
    assert (len(printed), printed[2:5]) == (603, [",nan", ",nan", "DE,nan"])
    assert holdall.json("inspect", path, *skip)["bad_lines"] == 3


def test_one_off_ids_are_ignored_and_a_leak_draws_a_warning(holdall, tmp_path):
    rng = random.Random(0)
    # The late ids are new in the first 50,000 rows, and recur after those.
    rows = [["label", "request", "late_id", "paid", "noise"]]
    for number in range(56_000):
        label = rng.randrange(2)
        rows.append(
            [label, f"r{rng.random()}", number % 52_000, label * (1 + rng.random()), rng.randrange(9)]
        )
    (tmp_path / "data.csv").write_text(text_of(rows))
    log = holdall.run(
        "train", tmp_path / "data.csv", "--epochs", 1, "--model", "fm", "--out", tmp_path / "run"
    ).stderr
    assert 'ignoring "request",' in log
    assert [line.split('"')[1] for line in log.splitlines() if "warning" in line] == ["paid"]
    for described in ("data.csv", "run"):
        kinds = [column["kind"] for column in holdall.json("inspect", tmp_path / described)["columns"]]
        assert kinds == ["label", "ignored", "category", "number", "category"]
    kept = holdall.json("inspect", tmp_path / "data.csv", "--kind", "request=category")
    assert kept["columns"][1]["kind"] == "category"


def test_numbers_with_a_unit_get_a_note(holdall):
    text = "label,size,user\n" + "".join(f"{n % 2},{n % 50}.5 kg,u{n % 50}\n" for n in range(200))
    [note] = holdall.run("inspect", "-", input=text).stderr.splitlines()
    assert 'column "size" holds numbers with a unit' in note


def test_a_config_file_is_utf_8_with_or_without_its_mark(holdall, tmp_path):
    text = '# Größe\r\n[data]\r\nlabel = "größe"\r\n'
    for encoding in ("utf-16", "cp1252"):
        (tmp_path / "run.toml").write_bytes(text.encode(encoding))
        assert re.search("run.toml:1:.* utf-8", holdall.error("config", "--config", tmp_path / "run.toml"))
    (tmp_path / "run.toml").write_bytes(text.encode("utf-8-sig"))
    printed = holdall.run("config", "--config", tmp_path / "run.toml", "--json").stdout
    assert json.loads(printed)["data.label"]["value"] == "größe"
