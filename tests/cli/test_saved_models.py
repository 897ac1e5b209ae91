"""A model in each format version, trained on made-up rows, must keep its predictions. Never rewrite one."""

from pathlib import Path

import pytest


def test_version_1(holdall, tmp_path):
    rows = tmp_path / "rows.csv"
    rows.write_text("user,price,tags\n0,0.1,a\n2.0,0.9,c|b\n77,,new|a\n")
    predictions = holdall.predict(Path(__file__).parent / "saved/version-1", rows)
    assert predictions == pytest.approx([0.15008917, 0.96155846, 0.44809186], abs=1e-6)


def test_version_3_with_a_time_and_a_flag(holdall, tmp_path):
    rows = tmp_path / "rows.csv"
    rows.write_text("user,when,new\nu0,2024-03-02 08:00,yes\nu2,1709560800,FALSE\nu77,,\n")
    predictions = holdall.predict(Path(__file__).parent / "saved/version-3", rows)
    assert predictions == pytest.approx([0.47634155, 0.27625176, 0.41930088], abs=1e-6)


def test_version_2_with_a_table_of_each_kind(holdall, tmp_path):
    rows = tmp_path / "rows.csv"
    rows.write_text("user,price,tags,size\nu0,0.1,a,S\nu2,0.9,c|b,L\nu77,,new|a,M\n")
    predictions = holdall.predict(Path(__file__).parent / "saved/version-2", rows)
    assert predictions == pytest.approx([0.04551488, 0.9547701, 0.23716184], abs=1e-6)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("version-4", [0.4385654, 0.54727757, 0.53491145]),
        ("version-4-export", [0.43794435, 0.54701424, 0.5348529]),
    ],
)
def test_version_4_with_ids_and_as_an_int4_export(holdall, tmp_path, name, expected):
    rows, folder = tmp_path / "rows.csv", Path(__file__).parent / "saved" / name
    rows.write_text("user,price,tags\nu0,0.1,a\nu3,0.9,c|b\nu77,,new|a\n")
    assert holdall.predict(folder, rows) == pytest.approx(expected, abs=1e-6)
    assert holdall.json("vectors", folder, "user")["ids"] == ["u0", "u6", "u1", "u2", "u7"]


def test_version_4_remembers_the_counts_of_evicted_values(holdall, tmp_path):
    rows, start = (
        "bought,user,price,tags\n1,u3,0.5,a\n0,new,0.5,a\n",
        Path(__file__).parent / "saved/version-4",
    )
    holdall.run(
        "train", "-", "--init-from", start, "--set", "data.holdout=0", "--out", tmp_path / "run", input=rows
    )
    assert {"u3", "new"} & set(holdall.json("vectors", tmp_path / "run", "user")["ids"]) == {"u3"}


def predictions_of(holdall, name, text, folder, encoding="utf-8"):
    (folder / "rows").write_text(text, encoding)
    return holdall.predict(Path(__file__).parent / "saved" / name, folder / "rows")


def test_version_4_tells_apart_the_spellings_that_it_was_trained_on(holdall, tmp_path):
    rows = "item_id;name;seen:token_seq;tags\nNA;zoé;a b;[1, 2]\n;zoé;a b;1|2\n"
    rows += "007;bob;c;1,2\n7;bob;c;1|2\n1e3;bob;c;1\n"
    assert predictions_of(holdall, "version-4-spellings", rows, tmp_path, "latin1") == pytest.approx(
        [0.56845754, 0.61058146, 0.475367, 0.47341317, 0.5147177], abs=1e-6
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("version-4-libfm", [0.29414895, 0.30421948, 0.31945324]),
        ("version-5-libfm", [0.32671377, 0.32671377, 0.39206424]),
    ],
)
def test_libfm_cells_go_by_their_order_or_by_their_ids(holdall, tmp_path, name, expected):
    rows = "0:1 3:1 9:20\n9:20 3:1 0:1\n2:1 4:0 9:400 77:1\n"
    assert predictions_of(holdall, name, rows, tmp_path) == pytest.approx(expected, abs=1e-6)


def test_version_5_with_each_normalisation(holdall, tmp_path):
    rows = (
        "user,zip,x,price,rate,when,tags,taste\n"
        "zoé,02134,101,1.99,12%,2024-03-02T01:00Z,a|b,0.5|7.25\n"
        'zoe\u0301,2134,101.0,$1.99,0.12,1709341200000,"[a, b]","[0.5, 7.25]"\n'
        "new,NA,500,,,,,\n"
    )
    assert predictions_of(holdall, "version-5", rows, tmp_path) == pytest.approx(
        [0.28665376, 0.28665376, 0.38671765], abs=1e-6
    )
