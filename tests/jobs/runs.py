"""Starting `holdall train`, stopping it, and comparing what it leaves."""

import contextlib
import json
import signal
import subprocess

import jobs
import pytest
import stored


@contextlib.contextmanager
def running(command, *arguments, ranks=1, within=()):
    start = jobs.launcher(command.program, "gloo", ranks) if ranks > 1 else []
    words = map(str, [*within, *start, command.program, "train", *arguments])
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, env=jobs.environment(), **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def stop_after_epoch(process, epoch, number=signal.SIGINT):
    assert any(f"epoch {epoch:>2}" in line for line in process.stderr)
    process.send_signal(number)
    return process.stderr.read(), process.wait(60)


def contents(folder):
    """Each file's bytes, by its path within the folder."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_same_run(folder, expected):
    for stem in ("weights", "optimizer"):
        stored.assert_same_tensors(folder, expected, stem)
    histories = [json.loads((its / "metrics.json").read_text())["history"] for its in (folder, expected)]
    assert [epoch | {"seconds": 0} for epoch in histories[0]] == [
        epoch | {"seconds": 0} for epoch in histories[1]
    ]
    assert sorted(path.name for path in folder.iterdir()) == sorted(path.name for path in expected.iterdir())


def mounted(*words):
    """The start of a command that runs after `mount WORDS`, which no other process sees."""
    script = (
        f'mount {" ".join(f"${{{n + 1}}}" for n in range(len(words)))} && shift {len(words)} && exec "$@"'
    )
    start = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *words]
    if jobs.run([*start, "true"]).returncode != 0:
        pytest.skip("this machine lets no test mount such a file system in a namespace of its own")
    return start
