"""Requests so large that several cores each take a part."""

import json
import random

import pytest
from servers import predictions_of, serving

USER = {"user": "u5", "noise": "a"}
ITEMS = [{"item": f"i{row % 97}", "price": f"0.{row}"} for row in range(3000)]
CORES = 4


@pytest.fixture(scope="module")
def server(command, views_model):
    with serving(command, views_model, f"threads={CORES}", "serve.max_request_rows=4000") as its:
        yield its


@pytest.fixture(scope="module")
def expected(command, views_model):
    return predictions_of(command, views_model, [USER | its for its in ITEMS])


def test_each_core_predicts_a_part_and_each_row_counts_once(server, expected):
    before = server.metrics()
    assert server.predict([USER | its for its in ITEMS]) == expected
    gained = {name: value - before.get(name, 0) for name, value in server.metrics().items()}
    assert gained["holdall_serve_batches_total"] == CORES
    assert gained["holdall_serve_rows_total"] == gained["holdall_serve_values_total item"] == len(ITEMS)


def test_one_users_rows_get_the_same_numbers_among_other_users(server, expected):
    # Where all rows have one user, the network adds up that user's terms only once.
    rows = [USER | its for its in ITEMS[:50]] + [{"user": "u6", "noise": "b"} | ITEMS[0]]
    for label, values in server.predict(rows).items():
        assert values[:50] == expected[label][:50]


def test_the_parts_may_meet_anywhere_in_the_text(server, expected):
    chance = random.Random(1)
    for indent in (None, 1):
        # These look like the end of a row.
        notes = ["}, {" * chance.randrange(9) for _ in ITEMS], [[{}] * chance.randrange(9) for _ in ITEMS]
        for its_notes in notes:
            rows = [{"note": note} | its for note, its in zip(its_notes, ITEMS, strict=True)]
            # This is so long that the first parts get no rows.
            padded = USER | {"other": [{"rows": [{}]}] * 30_000}
            for body in ({"rows": rows, "shared": USER}, {"shared": padded, "rows": rows}):
                assert server.ask(json.dumps(body, indent=indent))[1]["predictions"] == expected


@pytest.mark.parametrize("bad_rows", [[0], [1500], [2999], [2999, 900]])
def test_an_error_names_the_first_bad_row_and_no_row_counts(server, bad_rows):
    rows = [its | {"price": "dear"} if row in bad_rows else its for row, its in enumerate(ITEMS)]
    counted = server.metrics()["holdall_serve_values_total item"]
    status, reply = server.ask({"shared": USER, "rows": rows})
    assert server.metrics()["holdall_serve_values_total item"] == counted
    assert status == 400
    assert reply["error"].startswith(f'rows[{min(bad_rows)}]["price"]')


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"shared": USER | {"price": "dear"}, "rows": [{"item": "i1"}] * 4000}, 400, 'shared["price"]'),
        ({"shared": USER, "rows": ITEMS, "more": 1}, 400, '"more" is unknown'),
        (json.dumps({"shared": USER, "rows": ITEMS}) + "{}", 400, "goes on after its object"),
        ({"shared": USER, "rows": (ITEMS * 2)[:4001]}, 413, "serve.max_request_rows"),
    ],
    ids=["shared", "field", "end", "rows"],
)
def test_checks_of_the_whole_request_still_hold(server, body, status, message):
    got, reply = server.ask(body)
    assert got == status
    assert message in reply["error"]
