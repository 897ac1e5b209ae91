import copy
import gc
import json
import logging
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families

import holdall
import holdall.torch
from holdall import Table, monitoring, optim
from scenarios import run_python

ODD = 'a"b\\c\n<i>{é}'
OFFSETS = np.arange(0, 201, 5)


def make_tables(**options):
    return holdall.EmbeddingTables([Table(500, 8, name=ODD), Table(7, 4)], optim.Adagrad(0.1), **options)


def ids_of(step):
    rng = np.random.default_rng(step)
    return np.concatenate([rng.integers(500, size=100), rng.integers(7, size=100)]).astype(np.int32)


def train(tables, steps):
    for step in range(1, steps + 1):
        tables.backward(tables.forward(ids_of(step), OFFSETS))
    return tables


class Keeper(monitoring.StatsReporter):
    def __init__(self, interval=1):
        super().__init__(interval)
        self.kept = []

    def report(self, stats):
        self.kept.append(stats)


def test_every_kind_of_reporter_gives_the_same_figures(tmp_path, caplog):
    keeper, tables = Keeper(2), make_tables()
    reporters = [
        keeper,
        monitoring.LogReporter(2),
        monitoring.JsonLinesReporter(tmp_path / "stats.jsonl", 2),
        monitoring.PrometheusReporter(tmp_path / "stats.prom", 2),
        monitoring.PerfettoReporter(tmp_path / "trace.json", 2),
    ]
    for reporter in reporters:
        tables.add_monitor(reporter, name=ODD)
    with caplog.at_level(logging.INFO, "holdall"):
        train(tables, 5)
        for reporter in tables.monitors:
            reporter.flush()
    assert (tables.weights(0) == train(make_tables(), 5).weights(0)).all()

    distinct = [len(set(ids_of(step)[:100])) for step in (2, 4)]
    assert [stats.tables[0] for stats in keeper.kept] == [(ODD, 100, rows, 0, 32000) for rows in distinct]
    assert f"200 ids, {distinct[1] + 7} distinct rows, 0 bad ids" in caplog.messages[1]

    lines = [json.loads(line) for line in (tmp_path / "stats.jsonl").read_text().splitlines()]
    for line, stats in zip(lines, keeper.kept, strict=True):
        assert line["tables"] == stats.to_dict()["tables"]
        assert (line["version"], line["operator"], line["step"]) == (1, ODD, stats.step)
        for name in ("time", "forward_ms", "backward_ms"):
            assert line[name] == pytest.approx(getattr(stats, name), abs=2e-6, rel=0)

    families = text_string_to_metric_families((tmp_path / "stats.prom").read_text())
    samples = {
        (s.name, s.labels["operator"], s.labels.get("table")): s.value for f in families for s in f.samples
    }
    assert samples["holdall_distinct_rows_total", ODD, ODD] == sum(distinct)
    assert samples["holdall_table_memory_bytes", ODD, "table-1"] == 7 * 4 * 8
    seconds = sum(stats.backward_ms for stats in keeper.kept) / 1000
    assert samples["holdall_backward_seconds_sum", ODD, None] == pytest.approx(seconds)

    slices = [event for event in json.loads((tmp_path / "trace.json").read_text()) if event["ph"] == "X"]
    assert [event["name"] for event in slices] == ["forward", "backward"] * 2
    assert slices[2]["dur"] == pytest.approx(keeper.kept[1].forward_ms * 1000, abs=0.002)
    assert slices[2]["ts"] == pytest.approx(keeper.kept[1].time * 1e6, abs=2, rel=0)


def test_failing_monitors_are_reported_once_and_change_nothing(caplog):
    def scribble(batch):
        batch.indices[:] = 0
        raise KeyError("broken")

    seen, tables = [], make_tables()
    multiplexer = monitoring.InputMultiplexer([scribble, seen.append, monitoring.Recorder("/dev/full")])
    tables.add_monitor(multiplexer)
    tables.add_monitor(monitoring.JsonLinesReporter("/dev/full", 1))
    with multiplexer:
        train(tables, 6)
    assert (tables.weights(0) == train(make_tables(), 6).weights(0)).all()
    assert [batch.indices.tolist() for batch in seen] == [ids_of(step).tolist() for step in range(1, 7)]
    assert sorted("No space left" in message for message in caplog.messages) == [False, True, True]
    assert multiplexer.consumers[0].failure.startswith("KeyError: 'broken' (test_monitoring.py")
    assert multiplexer.consumers[1].failure is None


def test_a_reporter_may_use_and_hold_its_operator():
    class Reader(monitoring.StatsReporter):
        def report(self, stats):
            self.last = self.tables.step
            self.flush()

    reader = Reader(1)
    reader.tables = make_tables()
    reader.tables.add_monitor(reader)
    train(reader.tables, 3)
    assert reader.last == 3
    gone = weakref.ref(reader.tables)
    del reader
    gc.collect()
    assert gone() is None


def test_threads_drop_operators_that_share_a_reporter():
    printed = run_python("""
        import concurrent.futures, time, holdall
        steps = []
        class Slow(holdall.monitoring.StatsReporter):
            def report(self, stats):
                time.sleep(0.001)
                steps.append(stats.step)
        shared = Slow(1)
        def work(number):
            tables = holdall.EmbeddingTables([holdall.Table(9, 4)])
            tables.add_monitor(shared, str(number))
            tables.add_monitor(Slow(1))
            tables.forward([1], [0, 1])
        list(concurrent.futures.ThreadPoolExecutor(4).map(work, range(40)))
        print(len(steps))
    """)
    assert printed == "80"


@pytest.mark.parametrize(
    ("draw", "warns"),
    [
        (lambda rng: rng.integers(10**6, size=128).repeat(16), False),
        (lambda rng: np.arange(2048), False),
        (lambda rng: rng.integers(1000, size=2048), False),
        (
            lambda rng: np.where(
                rng.random(2048) < 0.8, rng.integers(200, size=2048), rng.integers(10**6, size=2048)
            ),
            False,
        ),
        (lambda rng: rng.integers(10**6, size=1).repeat(2048), True),
    ],
)
def test_traffic_that_is_not_zipf_is_imitated_or_draws_a_warning(command, tmp_path, caplog, draw, warns):
    tables, rng = holdall.EmbeddingTables([Table(10**6, 1)]), np.random.default_rng(0)
    tables.add_monitor(monitoring.BenchmarkParamsReporter(tmp_path / "params.json", steps=50))
    batches = [draw(rng) for _ in range(50)]
    for ids in batches:
        tables.forward(ids, np.arange(2049))
    result = command.json("bench", tmp_path / "params.json", "--seconds", 0, "--set", "sparse.optimizer=sgd")
    real = np.mean([len(set(ids)) for ids in batches])
    is_near = result["results"][0]["distinct_rows_per_step"] == pytest.approx(real, rel=0.1)
    assert (is_near, "record this traffic" in caplog.text) == (not warns, warns)


def test_a_recording_gives_back_its_window(tmp_path):
    tables = make_tables(bounds_check="ignore")
    tables.add_monitor(
        monitoring.InputMultiplexer(monitoring.Recorder(tmp_path / "a.rec"), first_step=2, steps=2)
    )
    train(tables, 2)
    output = tables.forward([3, 900, 1], [0, 2, 2, 3], [1, 2, 3], batch_sizes=[2, 1])
    tables.forward(ids_of(4), OFFSETS)
    recording = monitoring.Recording(tmp_path / "a.rec")
    plain, odd = recording
    assert recording.info.tables[0] == Table(500, 8, name=ODD)
    assert (plain.step, plain.indices.dtype, plain.weights, plain.batch_sizes) == (2, np.int32, None, None)
    assert plain.indices.tolist() == ids_of(2).tolist()
    assert odd.indices.tolist() == [3, 0, 1]
    assert (
        tables.forward(odd.indices, odd.offsets, odd.weights, batch_sizes=odd.batch_sizes) == output
    ).all()


def test_version_1_files_still_open(command):
    saved = Path(__file__).parent / "saved"
    batches = list(monitoring.Recording(saved / "batches-1.rec"))
    assert [batch.indices.tolist() for batch in batches] == [[3, 499, 3, 6], [1, 2]]
    assert batches[1].weights.tolist() == [0.5, 2]
    result = command.json("bench", saved / "params-1.json", "--seconds", 0)["results"][0]
    assert result["ids_per_step"] == 200


def test_files_are_complete_at_exit_and_a_forked_child_leaves_them_alone(tmp_path):
    run_python(f"""
        import os, sys, holdall
        from holdall import monitoring
        tables = holdall.EmbeddingTables([holdall.Table(9, 4)])
        tables.add_monitor(monitoring.JsonLinesReporter("{tmp_path}/stats.jsonl", 1))
        tables.add_monitor(monitoring.Recorder("{tmp_path}/a.rec"))
        for step in range(5):
            tables.forward([step], [0, 1])
        if os.fork() == 0:
            tables.forward([8], [0, 1])
            sys.exit()
        assert os.wait()[1] == 0
    """)
    assert [json.loads(line)["step"] for line in (tmp_path / "stats.jsonl").open()] == [1, 2, 3, 4, 5]
    assert [batch.indices[0] for batch in monitoring.Recording(tmp_path / "a.rec")] == [0, 1, 2, 3, 4]


def test_a_forked_worker_finishes_its_own_monitors_and_streams(tmp_path):
    printed = run_python(f"""
        import multiprocessing, time, holdall
        def work():
            global tables
            tables = holdall.EmbeddingTables([holdall.Table(9, 4)])
            tables.add_monitor(holdall.monitoring.JsonLinesReporter("{tmp_path}/stats.jsonl", 1))
            for step in range(5):
                tables.forward([step], [0, 1])
            holdall.Stream().enqueue(lambda: (time.sleep(0.1), print("finished", flush=True)))
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
    """)
    assert (printed, (tmp_path / "stats.jsonl").read_text().count("\n")) == ("finished", 5)


@pytest.mark.parametrize("apart", [0, 0.5, 1])
def test_features_of_one_table_keep_their_overlap(command, tmp_path, apart):
    tables = holdall.EmbeddingTables([Table(40_000, 1)], feature_tables=[0] * 4)
    tables.add_monitor(monitoring.BenchmarkParamsReporter(tmp_path / "params.json", steps=20))
    rng, starts = np.random.default_rng(0), np.arange(4).repeat(1000) * 10_000
    ranks = rng.zipf(1.2, (20, 4000)) % 10_000
    batches = ranks + starts * (ranks % 2 < 2 * apart)
    for ids in batches:
        tables.forward(ids, np.arange(4001))
    result = command.json("bench", tmp_path / "params.json", "--seconds", 0)["results"][0]
    assert result["distinct_rows_per_step"] == pytest.approx(
        np.mean([len(set(ids)) for ids in batches]), rel=0.05
    )


def test_an_edit_that_a_list_overrules_draws_a_warning(command, tmp_path):
    saved = Path(__file__).parent / "saved/params-1.json"
    assert "warning" not in command.run("bench", saved, "--seconds", 0).stderr
    (tmp_path / "edited.json").write_text(saved.read_text().replace('"B": 20', '"B": 64'))
    assert "B has no effect" in command.run("bench", tmp_path / "edited.json", "--seconds", 0).stderr


@pytest.mark.parametrize("options", [{}, {"sparse": True}, {"optimizer": optim.SGD(0.1)}])
def test_pytorch_modules_take_monitors(options):
    keeper, bags = Keeper(), holdall.torch.EmbeddingBag(9, 4, **options)
    seen = []
    multiplexer = monitoring.InputMultiplexer([lambda batch: 1 / 0, seen.append])
    bags.add_monitor(keeper)
    bags.add_monitor(multiplexer)
    bags(torch.tensor([[1, 1], [1, 2]])).sum().backward()
    bags.half().zero_grad()
    bags(torch.tensor([[3, 4], [5, 6]])).sum().backward()
    twin = copy.deepcopy(bags)
    twin(torch.tensor([[1]])).sum().backward()
    assert [(stats.step, *stats.tables[0][1:3]) for stats in keeper.kept] == [(1, 4, 2), (2, 4, 4)]
    assert (twin.monitors, bags.monitors) == ((), (keeper, multiplexer))
    assert len(seen) == 2


def test_a_compiled_module_is_monitored():
    keeper, bags = Keeper(), holdall.torch.EmbeddingBag(9, 4, optimizer=optim.SGD(0.1))
    bags.add_monitor(keeper)
    compiled = torch.compile(bags, backend="aot_eager", fullgraph=True)
    for ids in ([[1, 1]], [[1, 2]]):
        compiled(torch.tensor(ids)).sum().backward()
    assert [(stats.step, stats.tables[0].distinct_rows) for stats in keeper.kept] == [(1, 1), (2, 2)]


def test_the_trainer_shows_its_training_steps_alone(ratings, tmp_path):
    keeper = Keeper()
    config = {"train.batch_size": 100, "monitor.params.path": str(tmp_path / "params.json")}
    holdall.train(ratings, "rating>=4", epochs=2, config=config, monitors=[keeper], out=tmp_path / "run")
    rows = holdall.load(tmp_path / "run").report["train"]["rows"]
    assert sum(stats.tables[0].ids for stats in keeper.kept) == 2 * rows
    assert all(stats.backward_ms > 0 for stats in keeper.kept)
    assert json.loads((tmp_path / "params.json").read_text())["holdall"]["batches"] == len(keeper.kept)
    assert "<svg" in holdall.report(tmp_path / "run").read_text()


def test_misuse_is_refused():
    class Forgetful(monitoring.StatsReporter):
        def __init__(self):
            pass

    tables = make_tables()
    for error, message, call in [
        (TypeError, "override report", monitoring.StatsReporter),
        (TypeError, r"super\(\)", lambda: tables.add_monitor(Forgetful())),
        (TypeError, "expected a monitor", lambda: tables.add_monitor(print)),
        (TypeError, "a consumer is", lambda: monitoring.InputMultiplexer([Keeper()])),
        (ValueError, "interval", lambda: Keeper(0)),
        (ValueError, "first_step", lambda: monitoring.InputMultiplexer([print], first_step=0)),
        (ValueError, "does not watch", lambda: tables.remove_monitor(Keeper())),
        (ValueError, "not a Holdall recording", lambda: monitoring.Recording(__file__)),
    ]:
        with pytest.raises(error, match=message):
            call()
