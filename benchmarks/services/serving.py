"""`holdall serve` under a closed load, beside `holdall predict` on the same rows."""

import contextlib
import itertools
import json
import selectors
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROWS = 100
ROUNDS = 5
SECONDS = 3
CANDIDATES = 500
#: The last so many columns are the item's, and the others are the user's.
ITEM_COLUMNS = 13

Row = dict[str, object]


def rows_of(holdall: Path, log: Path) -> list[Row]:
    described = json.loads(subprocess.check_output([holdall, "inspect", log, "--json"]))["columns"]

    def row_of(line: str) -> Row:
        cells = zip(described, line.rstrip("\n").split("\t"), strict=True)
        return {
            column["name"]: (int(cell) if column["kind"] == "number" else cell) if cell else None
            for column, cell in cells
            if column["kind"] != "label"
        }

    with log.open() as lines:
        return list(map(row_of, itertools.islice(lines, 1000 * ROWS)))


def request_of(**fields: object) -> bytes:
    body = json.dumps(fields)
    return f"POST /predict HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def load(port: int, requests: list[bytes], connections: int, seconds: float) -> tuple[list[float], int]:
    """Each connection sends its next request on getting a reply. Returns the latencies, and the failures."""
    latencies, failures = [], 0
    upcoming = itertools.cycle(requests)
    with selectors.DefaultSelector() as selector, contextlib.ExitStack() as stack:
        replies: dict[socket.socket, tuple[float, bytes]] = {}

        def send(client: socket.socket) -> None:
            replies[client] = time.perf_counter(), b""
            client.sendall(next(upcoming))

        for _ in range(connections):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=30))
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(client, selectors.EVENT_READ, client)
            send(client)
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            for key, _ in selector.select(1):
                start, reply = replies[key.data]
                if not (more := key.data.recv(1 << 16)):
                    raise ConnectionError("the server closed a connection")
                replies[key.data] = start, reply + more
                if (reply := reply + more).endswith(b"}\n"):
                    latencies.append(time.perf_counter() - start)
                    failures += not reply.startswith(b"HTTP/1.1 200")
                    send(key.data)
    return latencies, failures


@contextlib.contextmanager
def serving(holdall: Path, model: Path) -> Iterator[int]:
    words = [str(holdall), "serve", str(model), "--http", "0", "--json", "--set", "serve.watch_interval=0.1"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout is not None
            yield int(json.loads(server.stdout.readline())["http"].rpartition(":")[2])
        finally:
            server.terminate()


def metric(port: int, name: str) -> float:
    with socket.create_connection(("127.0.0.1", port), timeout=30) as client:
        client.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        return next(float(line.split()[1]) for line in client.makefile() if line.startswith(name))


def predict_rate(holdall: Path, model: Path, log: Path) -> float:
    """Four times over, so that loading the model counts for little."""
    start = time.perf_counter()
    printed = subprocess.check_output([holdall, "predict", model, *[log] * 4])
    seconds = time.perf_counter() - start
    return printed.count(b"\n") / seconds


def compare_shared_cells(port: int, rows: list[Row]) -> None:
    names = list(rows[0])
    kinds: dict[str, list[bytes]] = {"shared cells": [], "the same rows, whole": [], "as many users": []}
    for first in range(0, len(rows), CANDIDATES):
        some = rows[first : first + CANDIDATES]
        user = {name: some[0][name] for name in names[:-ITEM_COLUMNS]}
        items = [{name: row[name] for name in names[-ITEM_COLUMNS:]} for row in some]
        kinds["shared cells"].append(request_of(shared=user, rows=items))
        kinds["the same rows, whole"].append(request_of(rows=[user | item for item in items]))
        kinds["as many users"].append(request_of(rows=some))
    times: dict[str, list[float]] = {kind: [] for kind in kinds}
    for _, (kind, requests) in itertools.product(range(ROUNDS), kinds.items()):
        latencies, failures = load(port, requests, 1, 0.5)
        if failures:
            raise RuntimeError(f"{failures} requests with {kind} failed")
        times[kind] += latencies
    for kind, latencies in times.items():
        print(f"  {CANDIDATES} candidates, {kind:20}  median {1e3 * statistics.median(latencies):.2f} ms")


def measure_serving(holdall: Path, log: Path, models: list[Path]) -> None:
    rows = rows_of(holdall, log)
    requests = [request_of(rows=rows[first : first + ROWS]) for first in range(0, len(rows), ROWS)]
    link = models[0].with_suffix(".link")
    link.symlink_to(models[0])
    with serving(holdall, link) as port:
        counts = (1, 4, 16)
        rounds = [
            (predict_rate(holdall, link, log), [load(port, requests, count, SECONDS) for count in counts])
            for _ in range(ROUNDS)
        ]
        base = statistics.median(rate for rate, _ in rounds)
        print(f"  predict        {base:9,.0f} rows/s")
        for index, count in enumerate(counts):
            runs = [loads[index] for _, loads in rounds]
            rate = statistics.median(ROWS * (len(times) - failed) / SECONDS for times, failed in runs)
            cuts = statistics.quantiles([1e3 * seconds for times, _ in runs for seconds in times], n=100)
            latency = f"median {cuts[49]:.2f} ms  99th percentile {cuts[98]:.2f} ms"
            print(f"  {count:2} connections {rate:9,.0f} rows/s  {rate / base:.0%}  {latency}", flush=True)

        compare_shared_cells(port, rows)

        resident = []
        with ThreadPoolExecutor(1) as pool:
            loading = pool.submit(load, port, requests, 4, 17)
            for swap in range(11):
                time.sleep(1.5)
                resident.append(round(metric(port, "process_resident_memory_bytes") / 2**20))
                if swap < 10:
                    link.with_suffix(".new").symlink_to(models[1 - swap % 2])
                    link.with_suffix(".new").replace(link)
        times, failed = loading.result()
        swaps = metric(port, "holdall_serve_model_swaps_total")
        print(f"  {swaps:.0f} swaps: {failed} of {len(times):,} requests failed; resident MiB: {resident}")
