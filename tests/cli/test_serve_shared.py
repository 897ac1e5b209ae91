"""Requests with shared cells, and replies for several labels."""

import json

import grpc
import pytest
from servers import messages, predict_on, predictions_of, serving

USER = {"user": "u5", "noise": "a"}
ITEMS = [{"item": f"i{item}", "price": f"0.{item}"} for item in (0, 3, 77)]


@pytest.fixture(scope="module")
def server(command, views_model):
    with serving(command, views_model, "serve.max_request_bytes=100000") as its:
        yield its


@pytest.fixture(scope="module")
def expected(command, views_model):
    return predictions_of(command, views_model, [USER | its for its in ITEMS])


def test_shared_cells_are_in_every_row(server, expected):
    assert server.predict([USER | its for its in ITEMS]) == expected
    for body in ({"shared": USER | {"other": {}}, "rows": ITEMS}, {"rows": ITEMS, "shared": USER}):
        assert server.ask(body)[1]["predictions"] == expected
    first = {label: values[:1] for label, values in expected.items()}
    assert server.ask({"shared": USER | ITEMS[0], "rows": [{}]})[1]["predictions"] == first
    assert server.ask({"shared": USER, "rows": []})[1]["predictions"] == {label: [] for label in expected}


def test_rows_may_order_and_spell_their_keys_in_any_way(server, expected):
    first, second, third = (USER | its for its in ITEMS)
    # A key may begin with the one that the first row has in its place.
    rows = [{'a"': 0, **first}, {'a"b': 0, "user_": 0, **second}, dict(reversed(third.items()))]
    for indent in (None, 1):
        text = json.dumps({"rows": rows}, indent=indent)
        for body in (text, text.replace("u5", r"u\u0035"), text.replace('"item"', r'"\u0069tem"', 2)):
            assert server.ask(body)[1]["predictions"] == expected


def test_the_same_over_grpc(server, expected):
    request = messages().PredictRequest(
        shared=USER, columns=["item", "price"], rows=[{"cells": its.values()} for its in ITEMS]
    )
    with server.channel() as channel:
        reply = predict_on(channel, request.SerializeToString())
        assert [its.label for its in reply.labels] == list(expected)
        for its in reply.labels:
            assert list(its.predictions) == pytest.approx(expected[its.label], rel=1e-7)
        request.shared["price"] = "1"
        with pytest.raises(grpc.RpcError, match="also among the shared cells"):
            predict_on(channel, request.SerializeToString())


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"shared": USER | {"price": 1}, "rows": ITEMS}, 400, 'rows[0]["price"] is also among the shared'),
        ({"shared": USER | {"price": "dear"}, "rows": [{"item": 1}]}, 400, 'shared["price"]: "dear"'),
        ({"shared": {"user": [1]}, "rows": ITEMS}, 400, 'shared["user"] must be'),
        ({"shared": {"user": 1}, "rows": ITEMS}, 400, 'rows[0]["noise"] is missing'),
        ('{"shared": {}, "rows": [], "shared": {}}', 400, '"shared" is given twice'),
        ({"shared": [], "rows": ITEMS}, 400, '"shared" is no object'),
        ('{"shared": {"user": 1, "user": 2}, "rows": []}', 400, 'shared["user"] is given twice'),
        (
            {"shared": USER | {"user": "x" * 50_000}, "rows": ITEMS * 9},
            413,
            "the shared cells times the rows",
        ),
    ],
)
def test_bad_shared_cells_are_refused(server, body, status, message):
    answer = server.ask(body)
    assert (answer[0], message in answer[1]["error"]) == (status, True), answer
