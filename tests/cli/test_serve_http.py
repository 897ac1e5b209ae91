"""The server's HTTP, byte by byte."""

import gzip
import json
import socket
import ssl
import zlib

import pytest
from servers import post_head, predict_on, read_reply, serving, train_on_tags

ROWS = [{"tags": "a|b"}, {"tags": "c"}]
BODY = json.dumps({"rows": ROWS}).encode()


@pytest.fixture(scope="module")
def tags_model(command, tmp_path_factory):
    return train_on_tags(command, tmp_path_factory.mktemp("models") / "tags")


@pytest.fixture(scope="module")
def expected(command, tags_model):
    return [
        float(line) for line in command.run("predict", tags_model, "-", input="tags\na|b\nc\n").stdout.split()
    ]


@pytest.fixture(scope="module")
def server(command, tags_model):
    with serving(command, tags_model) as started:
        yield started


def predictions(reply):
    assert reply.status == 200, reply.content
    return json.loads(reply.content)["predictions"]


@pytest.mark.parametrize(
    ("version", "asked", "answered"),
    [
        ("1.0", "keep-alive", "keep-alive"),
        ("1.0", "Keep-Alive", "keep-alive"),
        ("1.0", None, "close"),
        ("1.1", None, None),
        ("1.1", "Close", "close"),
        ("1.1", "TE, close", "close"),
    ],
)
def test_a_connection_stays_open_exactly_when_the_reply_says_so(server, expected, version, asked, answered):
    request = post_head(len(BODY), *([f"Connection: {asked}"] if asked else []), version=version) + BODY
    with server.send(request) as raw:
        reply = read_reply(raw)
        assert (predictions(reply), reply.getheader("Connection")) == (expected, answered)
        if answered == "close":
            assert raw.recv(1) == b""
        else:
            raw.sendall(request)
            assert predictions(read_reply(raw)) == expected


def test_a_token_is_taken_letter_for_letter(command, tags_model):
    token = "50%41%2b+%u0041%zz%"
    with serving(command, tags_model, env={"HOLDALL_TOKEN": token}) as server, server.channel() as channel:
        assert server.ask(BODY, headers={"Authorization": f"Bearer {token}"})[0] == 200
        assert predict_on(channel, ROWS, metadata=[("authorization", f"Bearer {token}")]).predictions
        for other in (token.replace("%41", "A"), token.replace("%", "%25")):
            assert server.ask(BODY, headers={"Authorization": f"Bearer {other}"})[0] == 401


def test_a_request_may_come_a_byte_at_a_time(server, expected):
    chunks = b"".join(b"%x;note=1\r\n%s\r\n" % (len(part), part) for part in (BODY[:17], BODY[17:]))
    chunked = (
        b"POST /predict?x=1 HTTP/1.1\r\nTransfer-Encoding: Chunked\r\n\r\n%s0\r\nSum: 1\r\n\r\n" % chunks
    )
    with server.send(b"") as raw, server.connect() as other:
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for request in (chunked, b"\r\n" + post_head(len(BODY)) + BODY):
            for byte in request:
                raw.sendall(bytes([byte]))
                # By this reply, the server has read that byte by itself.
                assert server.ask(path="/health", connection=other)[0] == 200
            assert predictions(read_reply(raw)) == expected


def test_a_client_that_asks_first_is_told_to_go_on_or_refused(server, expected):
    with server.send(post_head(len(BODY), "Expect: 100-continue")) as raw:
        assert raw.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        raw.sendall(BODY)
        assert predictions(read_reply(raw)) == expected
    with server.send(post_head(2**30, "Expect: 100-continue")) as raw:
        assert raw.recv(12) == b"HTTP/1.1 413"


def test_a_client_that_has_stopped_sending_still_gets_its_reply(server):
    for sent, status in ((BODY, 200), (BODY[:-1], 400)):
        with server.send(post_head(len(BODY)) + sent) as raw:
            raw.shutdown(socket.SHUT_WR)
            assert read_reply(raw).status == status


def test_a_client_that_sends_all_of_a_refused_body_gets_the_refusal(server):
    status, reply = server.ask(b" " * (20 << 20))
    assert (status, "serve.max_request_bytes" in reply["error"]) == (413, True)


def test_head_gets_the_headers_of_get_and_no_body(server):
    with server.send(
        b"HEAD /health HTTP/1.1\r\n\r\nGET /health HTTP/1.1\r\nConnection: close\r\n\r\n"
    ) as raw:
        first, second, body = raw.makefile("rb").read().split(b"\r\n\r\n")
    assert first + b"\r\nConnection: close" == second
    assert b"Content-Length: %d" % len(body) in first


@pytest.mark.parametrize(
    ("encoding", "body", "status"),
    [
        ("GZip", gzip.compress(BODY[:9]) + gzip.compress(BODY[9:]), 200),
        ("deflate", zlib.compress(BODY), 200),
        ("identity", BODY, 200),
        ("gzip", gzip.compress(BODY)[:-1], 400),
        ("gzip", BODY, 400),
        ("br", BODY, 415),
    ],
    ids=["two streams", "deflate", "identity", "cut short", "not compressed", "unknown"],
)
def test_a_compressed_body_is_read_whole_or_refused(server, expected, encoding, body, status):
    got, reply = server.ask(body, headers={"Content-Encoding": encoding})
    assert (got, reply.get("predictions")) == (status, expected if status == 200 else None)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (["Transfer-Encoding: chunked"], 411),
        (["Content-Length: 6"], 411),
        (["Transfer-Encoding: gzip"], 411),
        (["Content-Length : 6"], 400),
        (["Note: " + "x" * 8200], 400),
        (["Note: " + "x" * 8000] * 5, 400),
        (["A: b"] * 256, 400),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_nothing_is_read_after_a_head_that_is_ambiguous_or_too_long(server, headers, status):
    with server.send(post_head(5, *headers) + b"0\r\n\r\nGET /health HTTP/1.1\r\n\r\n") as raw:
        replies = raw.makefile("rb").read()
    assert (int(replies.split()[1]), replies.count(b"HTTP/1.1")) == (status, 1)


def test_tls_carries_large_requests_back_to_back_and_ends_with_its_notice(
    command, tags_model, expected, certificates
):
    (certificate, key), _ = certificates
    body = json.dumps({"rows": ROWS * 10_000}).encode()
    context = ssl.create_default_context(cafile=certificate)
    with (
        serving(
            command, tags_model, f"security.tls_certificate={certificate}", f"security.tls_key={key}"
        ) as server,
        context.wrap_socket(
            server.send(b""), server_hostname="localhost", suppress_ragged_eofs=False
        ) as secure,
    ):
        secure.sendall(post_head(len(body)) + body + post_head(len(BODY), "Connection: close") + BODY)
        lines = secure.makefile("rb").readlines()
    replies = [json.loads(line)["predictions"] for line in lines if line.startswith(b"{")]
    assert replies == [expected * 10_000, expected]
