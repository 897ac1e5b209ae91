"""Parameter servers, from the command and from PyTorch."""

import contextlib
import copy
import itertools
import json
import random
import shutil
import signal
import subprocess
import sys
import threading

import jobs
import numpy as np
import pytest
import rpc_peers as peers
import stored
import torch
from safetensors.numpy import load_file

import holdall
import holdall.torch
from holdall import rpc

TWO_SERVERS = ["--set", "servers.count=2"]
ASYNC = ["--set", "servers.mode=async"]


@pytest.fixture(scope="module")
def clicks(tmp_path_factory):
    rng = random.Random(0)
    lines = ["click,user,item,price,tags,one"]
    for _ in range(12000):
        user, item, price = rng.randrange(200), rng.randrange(50), rng.random()
        chance = 0.1 + 0.5 * ((user + item) % 2) + 0.3 * price
        click, tags = int(rng.random() < chance), f"t{user % 3}|t{item % 5}"
        lines.append(f"{click},u{user},i{item},{price:.3f},{tags},x{user}{rng.random()}")
    path = tmp_path_factory.mktemp("data") / "clicks.csv"
    path.write_text("\n".join(lines) + "\n")
    return path


@contextlib.contextmanager
def ranks_of(command, size, *arguments):
    place = {"WORLD_SIZE": str(size), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(jobs.free_port())}
    words = [command.program, "train", *map(str, arguments), "--json"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    ranks = [
        subprocess.Popen(words, env=jobs.environment(place | {"RANK": str(rank)}), **streams)
        for rank in range(size)
    ]
    try:
        yield ranks
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()


def kill_after_epoch(ranks, victim, epoch=2, number=signal.SIGKILL):
    assert any(f"epoch {epoch:>2}" in line for line in ranks[0].stderr)
    ranks[victim].send_signal(number)


@pytest.mark.parametrize(
    ("backend", "servers", "trainers"), [("process_group", 2, 2), ("grpc", 3, 1), ("grpc", 1, 3)]
)
def test_the_synchronous_mode_trains_one_processs_model(
    command, clicks, tmp_path, backend, servers, trainers
):
    common = [clicks, "--epochs", 2, "--kind", "one=category", "--set", "dense.weight_decay=0.1"]
    # Rounding can switch a unit on or off, and more units and steps would make more of that.
    common += ["--set", "model.hidden=[16]", "--set", "train.batch_size=500"]
    alone = command.json("train", *common, "--out", tmp_path / "alone")
    settings = ["--set", f"servers.count={servers}", "--set", f"servers.backend={backend}"]
    shared = jobs.train(command.program, servers + trainers, *common, "--out", tmp_path / "shared", *settings)
    assert shared["valid"] == pytest.approx(alone["valid"], abs=2e-3)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["alone", "shared"]
    expected = command.predict(tmp_path / "alone", clicks)
    assert np.abs(np.subtract(command.predict(tmp_path / "shared", clicks), expected)).mean() < 2e-3
    holdall.load(tmp_path / "shared").save(tmp_path / "joined")
    for name in ("weights.safetensors", "optimizer.safetensors"):
        theirs, ours = (load_file(tmp_path / folder / name) for folder in ("alone", "joined"))
        assert theirs.keys() == ours.keys()
        assert all(
            np.linalg.norm(ours[key] - theirs[key]) <= 0.2 * np.linalg.norm(theirs[key]) + 1e-3
            for key in ours
        )


def test_frappe_keeps_its_auc_in_the_asynchronous_mode(command, real_data):
    frappe = real_data / "frappe"
    common = [
        frappe / "train-rebuilt.libfm.gz",
        "--valid",
        frappe / "valid.libfm",
        "--test",
        frappe / "test.libfm",
    ]
    # Trained until it stops improving: before that, the AUC moves with the order of asynchronous updates.
    alone = command.json("train", *common)["test"]["auc"]
    shared = jobs.train(command.program, 4, *common, *TWO_SERVERS, *ASYNC)
    assert shared["test"]["auc"] == pytest.approx(alone, abs=0.005)


@pytest.mark.parametrize(("victim", "name"), [(3, "server1"), (1, "trainer1")])
def test_a_loss_is_named_and_the_job_resumes_to_the_same_model(command, clicks, tmp_path, victim, name):
    common = [clicks, "--epochs", 9, "--set", "train.patience=9", "--set", "model.hidden=[8]", *TWO_SERVERS]
    with ranks_of(command, 4, *common, "--out", tmp_path / "run") as ranks:
        kill_after_epoch(ranks, victim)
        assert [rank.wait(20) for rank in ranks] == [-9 if rank == victim else 1 for rank in range(4)]
        message = ranks[0].stderr.read()
    assert f"lost {name} (rank {victim})" in message
    assert "--resume" in message
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["checkpoints"]

    start = [*jobs.launcher(command.program, "gloo", 4), command.program, "train"]
    launch = [*start, *common, "--resume", "--out"]
    refused = jobs.run([*launch, tmp_path / "run", "--seed", 1])
    assert "had train.seed = 0, and this one has 1" in refused.stderr
    flipped = tmp_path / "flipped.csv"
    flipped.write_text(clicks.read_text().replace("\n1,u7,", "\n0,u7,"))
    refused = jobs.run([*start, flipped, *common[1:], "--resume", "--out", tmp_path / "run"])
    assert "had other training rows" in refused.stderr
    assert "add --resume" in jobs.run([*start, *common, "--out", tmp_path / "run"]).stderr
    assert "resuming after step" in jobs.run([*launch, tmp_path / "run"]).stderr
    assert "resuming" not in jobs.run([*launch, tmp_path / "whole"]).stderr
    assert command.predict(tmp_path / "run", clicks) == command.predict(tmp_path / "whole", clicks)


@pytest.mark.parametrize("signalled", [[0, 1, 2, 3], [1], [3]], ids=["all", "a trainer", "a server"])
def test_a_signal_to_any_rank_saves_within_the_epoch(command, clicks, tmp_path, signalled):
    common = [clicks, "--epochs", 4, "--model", "fm", "--set", "train.batch_size=70", *TWO_SERVERS]
    with ranks_of(
        command, 4, *common, "--out", tmp_path / "run", "--set", "train.checkpoint_every=50"
    ) as ranks:
        assert any("epoch  1" in line for line in ranks[0].stderr)
        for rank in signalled:
            ranks[rank].terminate()
        assert [rank.wait(60) for rank in ranks] == [-15 if rank in signalled else 1 for rank in range(4)]
        assert "saved a checkpoint" in ranks[0].stderr.read()
    shutil.copytree(tmp_path / "run", tmp_path / "alone")
    whole = jobs.train(command.program, 4, *common, "--out", tmp_path / "whole")
    jobs.train(command.program, 4, *common, "--out", tmp_path / "run", "--resume")
    for stem in ("weights", "optimizer"):
        stored.assert_same_tensors(tmp_path / "run", tmp_path / "whole", stem)
    alone = command.json("train", *common[:-2], "--out", tmp_path / "alone", "--resume")
    assert alone["valid"] == pytest.approx(whole["valid"], abs=1e-3)


def test_servers_train_a_model_further_as_one_process_does(command, clicks, tmp_path):
    header, *lines = clicks.read_text().splitlines()
    for name, some in [("monday", lines[:2000]), ("tuesday", lines[2000:])]:
        (tmp_path / f"{name}.csv").write_text("\n".join([header, *some]).replace(",u1", f",{name}"))
    settings = [
        "--model",
        "fm",
        "--epochs",
        2,
        "--set",
        "data.eviction=age",
        "--set",
        "data.max_vocabulary=220",
    ]
    command.run("train", tmp_path / "monday.csv", *settings, "--out", tmp_path / "first")
    further = [tmp_path / "tuesday.csv", "--init-from", tmp_path / "first", "--out"]
    assert "evicted" in command.run("train", *further, tmp_path / "alone").stderr
    assert (
        jobs.train(command.program, 4, *further, tmp_path / "shared", *TWO_SERVERS)["train"]["best_epoch"]
        == 2
    )
    stored.assert_same_tensors(tmp_path / "shared", tmp_path / "alone", "weights", 1e-3)


def test_saves_of_version_1_resume(command, tmp_path):
    """They hold the start of this run. Never rewrite them."""
    shutil.copytree(jobs.HERE.parent / "cli/saved/progress-1", tmp_path / "run/checkpoints")
    lines = [f"{int((n * 7 % 5 < 2) ^ (n % 11 == 0))},u{n % 5},{n % 13 / 13:.2f}" for n in range(400)]
    (tmp_path / "rows.csv").write_text("\n".join(["click,user,price", *lines]))
    settings = ["--set", "model.dim=2", "--set", "train.patience=0", "--set", "train.batch_size=50"]
    arguments = [tmp_path / "rows.csv", "--model", "fm", "--epochs", 8, *settings, *TWO_SERVERS]
    arguments += ["--out", tmp_path / "run", "--resume", "--valid"]
    (tmp_path / "other.csv").write_text("click,user,price\n1,u1,0\n0,u2,0\n")
    start = [*jobs.launcher(command.program, "gloo", 3), command.program, "train"]
    assert "had other validation rows" in jobs.run([*start, *arguments, tmp_path / "other.csv"]).stderr
    result = jobs.train(command.program, 3, *arguments, tmp_path / "rows.csv")
    # The release that wrote them ended there.
    assert result["valid"]["logloss"] < 0.3696090
    history = json.loads((tmp_path / "run/metrics.json").read_text())["history"]
    assert history[0]["seconds"] == 0.020313253999999996
    assert all(
        later["train_loss"] < earlier["train_loss"] for earlier, later in itertools.pairwise(history[:4])
    )
    assert not (tmp_path / "run/checkpoints").exists()


@pytest.mark.parametrize(
    ("victim", "number", "backend"), [(0, signal.SIGKILL, "process_group"), (1, signal.SIGSTOP, "grpc")]
)
def test_the_asynchronous_mode_outlives_a_trainer(command, clicks, tmp_path, victim, number, backend):
    settings = [
        "--set",
        "train.patience=0",
        "--set",
        "servers.peer_timeout=2",
        "--set",
        f"servers.backend={backend}",
    ]
    with ranks_of(
        command, 4, clicks, "--epochs", 9, *settings, *TWO_SERVERS, *ASYNC, "--out", tmp_path / "run"
    ) as ranks:
        kill_after_epoch(ranks, victim, number=number)
        assert [rank.wait(100) for rank in ranks if rank is not ranks[victim]] == [0, 0, 0]
        assert f"lost trainer{victim}" in ranks[1 - victim].stderr.read()
        result = json.loads(ranks[1 - victim].stdout.read())
    assert result["train"]["epochs"] == 9
    assert command.json("eval", tmp_path / "run", clicks)["auc"] > 0.75


def test_the_asynchronous_mode_outlives_a_trainer_that_is_lost_while_they_read(command, tmp_path):
    path, temporary = tmp_path / "rows.tsv", tmp_path / "temporary"
    temporary.mkdir()
    command.run("generate", "--rows", 100_000, "--out", path)
    settings = [
        "--model",
        "linear",
        "--epochs",
        1,
        "--set",
        "servers.count=1",
        "--set",
        f"data.temp_dir={temporary}",
    ]
    with ranks_of(command, 4, path, *settings, *ASYNC, "--out", tmp_path / "run") as ranks:
        peers.eventually(lambda: str(temporary) in jobs.run(["ls", "-l", f"/proc/{ranks[0].pid}/fd"]).stdout)
        ranks[0].kill()
        assert [rank.wait(100) for rank in ranks[1:]] == [0, 0, 0], ranks[1].stderr.read()
        assert "take over its rows\n" in ranks[1].stderr.read()
        result = json.loads(ranks[1].stdout.read())
    assert result["train"]["rows"] + result["valid"]["rows"] == 100_000
    assert command.json("eval", tmp_path / "run", path)["auc"] > 0.65


def test_a_killed_server_leaves_no_copy_of_the_best_epoch(command, clicks, tmp_path):
    settings = ["--set", f"data.temp_dir={tmp_path}", "--set", "train.patience=1000", "--epochs", 1000]
    with ranks_of(command, 2, clicks, "--set", "servers.count=1", *settings) as ranks:
        assert any("epoch  1" in line for line in ranks[0].stderr)
        ranks[1].kill()
        assert [rank.wait(20) for rank in ranks] == [1, -signal.SIGKILL]
    assert not list(tmp_path.iterdir())


def test_a_lost_asynchronous_trainer_fails_nobodys_shutdown():
    with peers.job(rpc.BackendType.PROCESS_GROUP) as others:
        rpc.rpc_sync("w1", "become_server")
        tables = holdall.RemoteEmbeddingTables([holdall.Table(4, 2)], servers="w1", mode="async")
        others[2].kill()
        for _ in range(5):
            tables.backward(tables.forward([1], [0, 1]))
        rpc.shutdown()
        assert "lost w2 (rank 2)" in others[1].communicate(timeout=60)[1]
        assert others[1].returncode == 0


def test_settings_that_cannot_work_are_refused(command, clicks):
    assert "needs at least 3 ranks" in command.error("train", clicks, *TWO_SERVERS)
    assert "need servers.count" in command.error("train", clicks, *ASYNC)
    for setting in (
        "servers.staleness=3",
        "sharding.kind=row",
        "security.token_file=x",
        "distributed.backend=mpi",
    ):
        place = {"RANK": "0", "WORLD_SIZE": "3"}
        assert setting.split(".")[0] in command.error(
            "train", clicks, *TWO_SERVERS, "--set", setting, env=place
        )
    with holdall.config.patch({"servers.count": 1}), pytest.raises(ValueError, match="holdall train"):
        holdall.train(clicks)


def test_launch_can_let_the_other_ranks_go_on(command):
    script = 'if [ "$RANK" = 0 ]; then exit 3; fi; sleep 2; echo done'
    result = jobs.run([command.program, "launch", "-n", 2, "--keep-going", "--", "sh", "-c", script])
    assert (result.returncode, result.stdout) == (3, "done\n")


@pytest.mark.parametrize("backend", peers.BACKENDS, ids=str)
def test_the_module_learns_what_pytorch_does(backend, tmp_path):
    generator = torch.Generator().manual_seed(0)
    batches = [
        (torch.randint(30, (12,), generator=generator), torch.rand(12, generator=generator)) for _ in range(6)
    ]
    offsets = torch.tensor([0, 5, 5, 12])
    with peers.job(backend):
        # The servers may come later than the trainers.
        threading.Timer(
            0.1, lambda: [rpc.rpc_sync(to, "become_server", (str(tmp_path),)) for to in (1, 2)]
        ).start()
        tables = holdall.torch.RemoteEmbeddingTables(
            [holdall.Table(30, 4)], holdall.optim.Adagrad(0.1, eps=1e-3), servers=["w1", "w2"]
        )
        reference = torch.nn.EmbeddingBag.from_pretrained(
            tables.full_weight(0), freeze=False, mode="sum", include_last_offset=True
        )
        optimizer = torch.optim.Adagrad(reference.parameters(), 0.1, eps=1e-3)
        schedules = [
            torch.optim.lr_scheduler.ExponentialLR(its, 0.5) for its in (optimizer, tables.optimizer)
        ]
        for (ids, weights), (next_ids, next_weights) in itertools.pairwise(batches):
            ours, theirs = (weights.clone().requires_grad_() for _ in range(2))
            output = tables(ids, offsets, ours)
            tables.prefetch(next_ids, offsets, next_weights)
            optimizer.zero_grad()
            for result in (output, reference(ids, offsets, theirs)):
                (result - 1).square().sum().backward()
            for stepper in (optimizer, tables.optimizer, *schedules):
                stepper.step()
            torch.testing.assert_close(ours.grad, theirs.grad)
        tables.save()
        state = copy.deepcopy(tables.state_dict())
        tables(ids, offsets).sum().backward()
        tables.load_state_dict(state)
        with pytest.raises(RuntimeError, match="from step 5, but it holds no rows"):
            tables(ids, offsets)
        tables.load_full_weight(0, torch.zeros(30, 4))
        assert tables.load()
        torch.testing.assert_close(tables.full_weight(0), reference.weight.detach())
        with pytest.raises(IndexError, match="id 30 in bag 0"):
            tables(torch.tensor([30]), torch.tensor([0, 1]))
        rpc.shutdown()


def test_only_distinct_rows_travel_and_a_lost_server_is_named():
    rpc.init_rpc("w0", rank=0, world_size=1)
    server = holdall.ParameterServer()
    with holdall.RemoteEmbeddingTables([holdall.Table(64, 16)], servers="w0", trainers="w0") as tables:
        assert (server.memory_bytes, tables.memory_bytes) == (4096, 0)
    with pytest.raises(RuntimeError, match="closed"):
        tables.forward([1], [0, 1])
    rpc.shutdown()

    with peers.job(peers.COUNTING) as servers:
        for to in servers:
            rpc.rpc_sync(to, "become_server")
        tables = holdall.RemoteEmbeddingTables([holdall.Table(1000, 16)], servers=[1, 2], mode="async")
        peers.Counting.sent = ()
        batch = np.arange(100_000) % 10, np.arange(100_001)
        tables.backward(tables.forward(*batch))
        assert 10 * 16 * 4 < sum(peers.Counting.sent) < 2000
        servers[2].kill()
        servers[2].wait()
        with pytest.raises(rpc.PeerError, match=r"lost w2 \(rank 2\)"):
            tables.forward(*batch)


def test_the_example_learns(command):
    example = jobs.HERE.parents[1] / "examples/parameter_server.py"
    result = jobs.run([command.program, "launch", "-n", 4, "--", sys.executable, example, "async"])
    assert result.returncode == 0, result.stderr
    losses = [float(line.split()[-1]) for line in result.stdout.splitlines() if "step 300" in line]
    assert len(losses) == 2
    assert max(losses) < 0.05
