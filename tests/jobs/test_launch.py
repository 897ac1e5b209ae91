"""`holdall launch`, the other launchers, and the registry of back ends."""

import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jobs
import numpy as np
import pytest

import holdall.distributed as dist

EXAMPLES = jobs.HERE.parents[1] / "examples"


def launch(command, ranks, script):
    return jobs.run([command.program, "launch", "-n", ranks, "--", "sh", "-c", script])


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_logs_get_the_rank_and_results_stay_as_they_are(command):
    result = launch(command, 3, 'echo "$RANK of $WORLD_SIZE"; printf "one\\ntwo" >&2')
    assert result.returncode == 0
    assert sorted(result.stdout.splitlines()) == ["0 of 3", "1 of 3", "2 of 3"]
    assert sorted(result.stderr.splitlines()) == [
        f"[rank {r}] {word}" for r in range(3) for word in ("one", "two")
    ]


def test_ranks_get_their_own_cores_unless_told_otherwise(command):
    cores = os.sched_getaffinity(0)
    show = ["--", sys.executable, "-c", "import os; print(sorted(os.sched_getaffinity(0)))"]
    bound, free = (
        map(
            json.loads,
            jobs.run([command.program, "launch", "-n", len(cores), *flags, *show]).stdout.splitlines(),
        )
        for flags in ([], ["--no-bind"])
    )
    assert sorted(bound) == [[core] for core in sorted(cores)]
    assert list(free) == [sorted(cores)] * len(cores)


def test_one_failure_stops_the_other_ranks_and_their_children(command):
    result = launch(command, 3, "[ $RANK = 1 ] && exit 7; sleep 200 & echo $!; wait")
    assert result.returncode == 7
    assert "rank 1 failed with status 7" in result.stderr
    assert [is_running(pid) for pid in result.stdout.split()] == [False, False]


def test_a_signal_to_the_launcher_reaches_the_ranks(command):
    arguments = [command.program, "launch", "-n", "2", "--", "sh", "-c", "echo $$; exec sleep 200"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as job:
        ranks = [job.stdout.readline().strip() for _ in range(2)]
        job.terminate()
        assert job.wait(30) == 128 + signal.SIGTERM
    assert not any(map(is_running, ranks))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-n", "2"], "name a program"),
        (["-n", "0", "--", "true"], "-n"),
        (["-n", "2", "--", "no-such-program"], 'cannot run "no-such-program"'),
    ],
)
def test_bad_usage(command, arguments, message):
    assert message in command.error("launch", *arguments)


def test_output_that_cannot_be_written_fails_the_job(command):
    result = jobs.run(["sh", "-c", '"$0" launch -n 2 -- echo row > /dev/full', command.program])
    assert result.returncode == 1
    assert "cannot write the output: No space left" in result.stderr


@pytest.mark.skipif(not shutil.which("mpiexec.mpich"), reason="MPICH is not installed")
def test_mpichs_launcher_trains_one_model(command, ratings):
    arguments = [command.program, "train", ratings, "--label", "rating>=4", "--epochs", 1, "--json"]
    result = jobs.run(["mpiexec.mpich", "-n", 3, *arguments], {"MASTER_PORT": str(jobs.free_port())})
    assert "3 ranks on" in result.stderr
    alone = json.loads(jobs.run(arguments).stdout)
    assert json.loads(result.stdout)["valid"] == pytest.approx(alone["valid"], abs=1e-4)


def test_a_rank_that_never_comes_is_named(command, ratings):
    place = {"RANK": "0", "WORLD_SIZE": "3", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(jobs.free_port())}
    message = command.error("train", ratings, "--set", "distributed.timeout=0.3", env=place, status=1)
    assert message.startswith("[rank 0] ")
    assert "ranks 1-2" in message


def test_each_launcher_trains_one_model_and_prints_one_result(command, ratings):
    arguments = [command.program, "train", ratings, "--label", "rating>=4", "--epochs", 1, "--json"]
    alone = json.loads(jobs.run(arguments).stdout)
    mpirun = [*jobs.MPIRUN, "-n", 2]
    meeting = ["--set", f"distributed.init_method=tcp://127.0.0.1:{jobs.free_port()}"]
    for backend, words in [
        ("mpi", [*mpirun, *arguments]),
        ("gloo", [*mpirun, *arguments, "--set", "distributed.backend=gloo", *meeting]),
        ("gloo", [*jobs.torchrun(2), *arguments]),
    ]:
        result = jobs.run(words)
        assert result.returncode == 0, result.stderr
        assert f"2 ranks on {backend}" in result.stderr
        assert json.loads(result.stdout)["valid"] == pytest.approx(alone["valid"], abs=1e-4)
        assert all(line.startswith("[rank ") for line in result.stderr.splitlines()), result.stderr


def test_the_installed_command_finds_its_back_ends(ratings):
    program = Path(sys.executable).with_name("holdall")
    for backend in ("gloo", "mpi"):
        assert jobs.train(program, 2, ratings, "--epochs", 1, backend=backend)["train"]["epochs"] == 1


def test_gloo_works_while_pytorchs_own_is_global(command):
    script = """if True:
        import ctypes, pathlib, torch, holdall.distributed as dist
        ctypes.CDLL(pathlib.Path(torch.__file__).parent / "lib/libtorch_cpu.so", ctypes.RTLD_GLOBAL)
        torch.distributed.init_process_group("gloo")
        dist.init_process_group("gloo")
        values = torch.ones(100_000)
        dist.all_reduce(values)
        torch.distributed.all_reduce(values)
        print(dist.get_backend(), values.unique().tolist())
    """
    result = jobs.run(
        [command.program, "launch", "-n", 2, "--port", jobs.free_port(), "--", sys.executable, "-c", script]
    )
    assert (result.returncode, result.stdout) == (0, "gloo [4.0]\n" * 2), result.stderr


def test_the_pipeline_example_learns_what_one_process_does(command):
    program = [sys.executable, EXAMPLES / "pipeline.py"]
    alone, staged = jobs.run(program), jobs.run([*jobs.launcher(command.program, "gloo", 2), *program])
    assert (alone.returncode, staged.returncode) == (0, 0), alone.stderr + staged.stderr
    assert staged.stdout == alone.stdout
    losses = [float(line.split()[-1]) for line in staged.stdout.splitlines()]
    assert losses[-1] < losses[0] / 2
    assert "[rank 0] P2POp(isend pg=0, group_src=0, group_dst=1," in staged.stderr


class QueueTransport:
    """Two threads' back end. A message waits in a queue until its receive is waited for."""

    size = 2

    def __init__(self, rank, queues):
        self.rank, self.queues = rank, queues

    def send(self, peer, lane, data):
        self.queues[peer][lane].put(bytes(data))
        sent = threading.Event()
        sent.set()
        return sent

    def receive(self, peer, lane, data):
        return QueueReceive(self.queues[self.rank][lane], data)


class QueueReceive:
    def __init__(self, source, data):
        self.source, self.data = source, data

    def wait(self, seconds):
        message = self.source.get(timeout=min(seconds, 60))
        self.data[: len(message)] = message


def test_a_back_end_written_in_python_gets_all_operations():
    queues = [[queue.Queue(), queue.Queue()] for _ in range(2)]
    dist.register_backend("queues", lambda rank, *_: QueueTransport(rank, queues))
    assert dist.backends() == ["gloo", "local", "mpi", "nccl", "queues", "torch"]
    with pytest.raises(ValueError, match="already a back end"):
        dist.register_backend("queues", print)
    with pytest.raises(ValueError, match="gloo"):
        dist.init_process_group("glo")

    def run_rank(rank):
        world = dist.ProcessGroup.connect("queues", timeout=60, world_size=2, rank=rank)
        dist.all_reduce(values := np.arange(100_000) * (rank + 1), group=world)
        dist.destroy_process_group(world)
        return values

    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(list(pool.map(run_rank, range(2))), [np.arange(100_000) * 3] * 2)


def test_p2pop_checks_its_arguments_and_prints_whatever_it_holds():
    world = dist.ProcessGroup.connect("local")
    array = np.zeros(1)
    for error, message, arguments in [
        (ValueError, "isend or irecv", (dist.send, array, 0, world)),
        (ValueError, "either peer", (dist.isend, array, None, world)),
        (ValueError, "either peer", (dist.isend, array, 0, world, 0, 0)),
        (TypeError, "array or a tensor", (dist.isend, [1.0], 0, world)),
        (ValueError, "no default process group", (dist.isend, array, 0)),
    ]:
        with pytest.raises(error, match=message):
            dist.P2POp(*arguments)
    op = dist.P2POp(dist.isend, array, 0, world)
    for faulty in ((op,), [op, "op"]):
        with pytest.raises(ValueError, match="must be a list"):
            dist.batch_isend_irecv(faulty)
    op.op = print
    assert repr(op).startswith("<holdall.distributed.P2POp object")
