"""A real Slurm with one node, in a network namespace of its own. `make test-launchers` installs it."""

import contextlib
import json
import os
import pty
import shlex
import shutil
import socket
import subprocess
import sys
import time

import jobs
import pytest

pytestmark = pytest.mark.skipif(not shutil.which("slurmctld"), reason="Slurm is not installed")

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=localhost Default=YES State=UP
"""
SUM = """if True:
    import sys, numpy as np, holdall.distributed as dist
    dist.init_process_group(timeout=60)
    dist.all_reduce(values := np.array([int(sys.argv[1])]))
    print(f"{sys.argv[1]} {values[0]}\\n", end="")
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """The start of a command that reaches it."""
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(
        CONFIGURATION.format(folder=folder, host=socket.gethostname().split(".")[0])
    )
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    with jobs.namespaces(1) as [name], contextlib.ExitStack() as cleanup:
        jobs.ip("-n", name, "address", "add", "192.0.2.1/24", "dev", "lo")
        start = ["ip", "netns", "exec", name, "env", f"SLURM_CONF={folder / 'slurm.conf'}"]
        for daemon in (["slurmctld", "-D"], ["slurmd", "-D", "-N", "localhost"]):
            log = cleanup.enter_context((folder / f"{daemon[0]}.log").open("w"))
            process = cleanup.enter_context(
                subprocess.Popen([*start, *daemon], stdout=log, stderr=log, cwd=folder)
            )
            cleanup.callback(process.terminate)
        deadline = time.monotonic() + 60
        while jobs.run([*start, "sinfo", "-h", "-o", "%t"]).stdout.strip() != "idle":
            assert time.monotonic() < deadline, (folder / "slurmd.log").read_text()
            time.sleep(0.2)
        yield start


@pytest.fixture
def training(command, ratings):
    return [command.program, "train", ratings, "--label", "rating>=4", "--epochs", 1, "--json"]


def assert_trained_together(training, output, log, ranks):
    assert f"{ranks} ranks on gloo" in log, log
    assert json.loads(output)["valid"] == pytest.approx(
        json.loads(jobs.run(training).stdout)["valid"], abs=1e-4
    )


def sbatch(slurm, folder, tasks, script):
    (folder / "job.sh").write_text(f"#!/bin/sh\n{script}\n")
    files = ["-o", folder / "out", "-e", folder / "err"]
    result = jobs.run([*slurm, "sbatch", "--wait", "-n", tasks, *files, folder / "job.sh"])
    assert result.returncode == 0, result.stderr + (folder / "err").read_text()
    return (folder / "out").read_text(), (folder / "err").read_text()


@pytest.mark.parametrize("flags", [[], ["--mpi=pmi2"]])
def test_srun_trains_one_model(slurm, training, flags):
    result = jobs.run([*slurm, "srun", *flags, "-n", 3, *training])
    assert_trained_together(training, result.stdout, result.stderr, 3)


def test_ranks_that_a_batch_script_starts_itself_train_one_model(slurm, training, tmp_path):
    place = "WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=29500"
    script = "".join(f"RANK={rank} {place} {shlex.join(map(str, training))} &\n" for rank in range(2))
    assert_trained_together(training, *sbatch(slurm, tmp_path, 2, script + "wait"), 2)


@pytest.mark.parametrize("setup", ["", "export MASTER_ADDR=127.0.0.1 MASTER_PORT=29500"])
def test_two_steps_of_one_job_keep_apart(slurm, tmp_path, setup):
    (tmp_path / "sum.py").write_text(SUM)
    steps = [f"srun --exact -n 2 {sys.executable} {tmp_path / 'sum.py'} {value} &" for value in (1, 100)]
    output, log = sbatch(slurm, tmp_path, 4, "\n".join([setup, *steps, "wait"]))
    assert sorted(output.splitlines()) == ["1 2", "1 2", "100 200", "100 200"], log


def test_a_command_in_a_shell_from_srun_works_alone(slurm, training, tmp_path):
    near, far = pty.openpty()
    shell = [*slurm, "srun", "-n", "4", "--pty", "bash", "--norc"]
    with subprocess.Popen(shell, stdin=far, stdout=far, stderr=far, env=jobs.environment()) as process:
        try:
            os.write(near, f"{shlex.join(map(str, training))} > {tmp_path / 'out'}; exit\n".encode())
            assert process.wait(60) == 0
        finally:
            process.terminate()
            os.close(near)
            os.close(far)
    assert json.loads((tmp_path / "out").read_text())["train"]["epochs"] == 1
