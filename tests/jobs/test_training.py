"""`holdall train` on several ranks gives the model of one process."""

import json
import random
import shutil
import sys

import jobs
import pytest
from stored import assert_same_tensors

KINDS = ["table", "row", "column", "replicated"]


def sets(**settings):
    return [
        word for key, value in settings.items() for word in ("--set", f"{key.replace('__', '.')}={value}")
    ]


@pytest.fixture(scope="module")
def clicks(tmp_path_factory):
    """It is long enough for each of four ranks to parse a part."""
    rng = random.Random(1)
    lines = ["label,user,item,price,tags,note"]
    for _ in range(4503):
        user, item = rng.randrange(300), rng.randrange(40)
        tags = "|".join(rng.sample("abcdefgh", rng.randrange(4)))
        label = int(rng.random() < (user % 3 + item % 2) / 4)
        lines.append(f"{label},u{user},i{item},{rng.random():.3f},{tags},{'x' * 1000}")
    path = tmp_path_factory.mktemp("data") / "clicks.csv"
    path.write_text("\n".join(lines) + "\n")
    return [path, "--ignore", "note", "--epochs", 1, *sets(train__batch_size=500, model__hidden="[16]")]


@pytest.fixture(scope="module")
def trained(command, clicks, tmp_path_factory):
    folders = {}

    def train(ranks, **settings):
        key = (ranks, *settings.items())
        if key not in folders:
            folders[key] = tmp_path_factory.mktemp("models") / "run"
            backend = "mpi" if (ranks, settings.get("sharding__kind")) == (4, "row") else "gloo"
            jobs.train(
                command.program, ranks, *clicks, *sets(**settings), "--out", folders[key], backend=backend
            )
        return folders[key]

    return train


@pytest.mark.parametrize(("optimizer", "tolerance"), [("sgd", 1e-5), ("adagrad", 1e-4)])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_weights_match_one_process(trained, ranks, kind, optimizer, tolerance):
    alone, shared = (
        trained(1, sparse__optimizer=optimizer),
        trained(ranks, sparse__optimizer=optimizer, sharding__kind=kind),
    )
    assert {
        its["kind"] for its in json.loads((shared / "model.json").read_text())["placements"].values()
    } == {kind}
    assert (shared / "vocabularies.safetensors").read_bytes() == (
        alone / "vocabularies.safetensors"
    ).read_bytes()
    for stem in ("weights", "optimizer"):
        assert_same_tensors(shared, alone, stem, tolerance)


@pytest.mark.parametrize(
    "settings",
    [
        {"sparse__optimizer": "rowwise_adagrad", "model__kind": "dlrm"},
        {"sparse__optimizer": "adam", "model__kind": "dcnv2"},
        {"sparse__optimizer": "lamb", "model__kind": "fm"},
        {"model__kind": "linear", "data__max_vocabulary": 50},
    ],
    ids=lambda settings: settings["model__kind"],
)
def test_other_models_and_optimizers_match_with_mixed_sharding(trained, settings):
    mixed = trained(3, **settings, sharding__tables='["user=row","item=table","tags=row","price=replicated"]')
    assert_same_tensors(mixed, trained(1, **settings), "weights", 1e-4)


@pytest.mark.parametrize(
    ("names", "ranks"),
    [
        (["criteo/train.tsv.gz", "criteo/valid.tsv.gz", "criteo/test.tsv.gz"], 2),
        (["movielens-100k/train.csv", "movielens-100k/valid.csv", "movielens-100k/test.csv"], 3),
    ],
    ids=["criteo", "movielens"],
)
def test_real_data_gives_the_auc_of_one_process(command, real_data, names, ranks):
    train, valid, test = (real_data / name for name in names)
    alone, shared = (
        jobs.train(command.program, n, train, "--valid", valid, "--test", test, "--epochs", 2)
        for n in (1, ranks)
    )
    assert shared["train"]["rows"] == alone["train"]["rows"]
    assert shared["test"] == pytest.approx(alone["test"], abs=0.002)


def test_ranks_without_rows_take_part(command, tmp_path):
    rows = tmp_path / "rows.libfm"
    rows.write_text("1 0:1 2:3\n0 1:1 2:1\n1 0:1 3:1\n")
    results = [
        jobs.train(
            command.program,
            n,
            rows,
            "--test",
            rows,
            *sets(data__min_count=1, train__batch_size=2),
            "--epochs",
            2,
        )["test"]
        for n in (1, 4)
    ]
    assert results[1] == pytest.approx(results[0], abs=1e-5)


@pytest.mark.parametrize(
    ("saved_kind", "ranks", "kind"),
    [
        (None, 2, "row"),
        ("row", 1, "auto"),
        ("row", 2, "row"),
        ("row", 4, "column"),
        ("column", 2, "column"),
        ("replicated", 2, "table"),
        ("table", 3, "auto"),
    ],
)
def test_a_model_loads_on_any_number_of_ranks_with_its_optimizer_state(
    command, trained, tmp_path, saved_kind, ranks, kind
):
    saved = (
        trained(3, sparse__optimizer="adam", sharding__kind=saved_kind)
        if saved_kind
        else trained(1, sparse__optimizer="adam")
    )
    script = """if True:
        import sys, holdall.distributed
        holdall.load(sys.argv[1], group=holdall.distributed.init_process_group()).save(sys.argv[2])
    """
    result = jobs.run(
        [
            *jobs.launcher(command.program, "gloo", ranks),
            sys.executable,
            "-c",
            script,
            saved,
            tmp_path / "copy",
        ],
        {"HOLDALL_SHARDING_KIND": kind},
    )
    assert result.returncode == 0, result.stderr
    for stem in ("weights", "optimizer"):
        assert_same_tensors(tmp_path / "copy", saved, stem)
    before, after = (json.loads((folder / "model.json").read_text()) for folder in (saved, tmp_path / "copy"))
    assert (after.get("ranks", 1), after["optimizer"]) == (ranks, before["optimizer"])


def test_the_other_commands_take_a_sharded_model(command, clicks, trained):
    folder, launch = (
        trained(3, sparse__optimizer="sgd", sharding__kind="row"),
        [*jobs.launcher(command.program, "gloo", 2), "holdall"],
    )
    arguments = [folder, clicks[0], "--json"]
    assert json.loads(jobs.run([*launch, "eval", *arguments]).stdout) == pytest.approx(
        command.json("eval", *arguments[:2]), abs=1e-6
    )
    alone, shared = (
        json.loads(jobs.run([*start, "predict", *arguments, "--keep", "user"]).stdout)
        for start in ([command.program], launch)
    )
    assert shared["kept"] == alone["kept"]
    assert shared["predictions"] == pytest.approx(alone["predictions"], abs=1e-6)
    assert "user" in command.run("inspect", folder).stdout
    assert "3 ranks" in (folder / command.json("report", folder)["report"]).read_text()


def test_each_rank_monitors_its_own_shards(command, clicks, tmp_path):
    def user_bytes(ranks):
        stats = sets(monitor__stats__jsonl=tmp_path / f"{ranks}-{{rank}}.jsonl", monitor__stats__interval=1)
        jobs.train(command.program, ranks, *clicks, *stats, *sets(sharding__kind="row"))
        reports = [json.loads(path.read_text().splitlines()[-1]) for path in tmp_path.glob(f"{ranks}-*")]
        return [report["tables"][0]["memory_bytes"] for report in reports]

    (whole,), parts = user_bytes(1), user_bytes(2)
    assert parts == pytest.approx([whole / 2] * 2, rel=0.02)


def test_one_rank_of_a_job_uses_a_whole_model_alone(command, clicks, trained):
    arguments = ["eval", trained(1, sparse__optimizer="sgd"), clicks[0], "--json"]
    result = jobs.run([command.program, *arguments], {"RANK": "1", "WORLD_SIZE": "2"})
    assert json.loads(result.stdout) == command.json(*arguments[:-1])


def test_a_save_that_loses_a_rank_leaves_the_earlier_model(command, trained, tmp_path):
    folder = shutil.copytree(trained(2, sparse__optimizer="sgd", sharding__kind="row"), tmp_path / "run")
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    script = """if True:
        import resource, signal, sys, holdall.distributed as dist, holdall
        model = holdall.load(sys.argv[1], group=dist.init_process_group())
        if dist.get_rank() == 1:
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        model.save(sys.argv[2])
    """
    other = trained(2, sparse__optimizer="adagrad", sharding__kind="row")
    result = jobs.run(
        [*jobs.launcher(command.program, "gloo", 2), sys.executable, "-c", script, other, folder]
    )
    assert "lost rank 1" in result.stderr
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
    assert list(tmp_path.iterdir()) == [folder]


def test_a_backup_with_the_name_of_a_shard_is_not_replaced(command, clicks, trained, tmp_path):
    folder = shutil.copytree(trained(1, sparse__optimizer="sgd"), tmp_path / "run")
    shutil.copy(folder / "weights.safetensors", folder / "weights-1.safetensors")
    backup = (folder / "weights.safetensors").read_bytes()
    jobs.train(command.program, 2, *clicks, "--out", folder)
    assert (folder / "weights-1.safetensors").read_bytes() == backup
    assert command.json("eval", folder, clicks[0])["rows"] > 0


def test_a_missing_or_foreign_shard_is_named(command, clicks, trained, tmp_path):
    folder = tmp_path / "run"
    folder.mkdir()
    for path in trained(2, sparse__optimizer="sgd", sharding__kind="row").iterdir():
        (folder / path.name).write_bytes(path.read_bytes())
    (folder / "weights-1.safetensors").write_bytes(
        (trained(2, sparse__optimizer="adagrad", sharding__kind="row") / "weights-1.safetensors").read_bytes()
    )
    assert "weights-1.safetensors is damaged" in command.error("eval", folder, clicks[0])
    (folder / "weights-1.safetensors").unlink()
    assert "weights-1.safetensors" in command.error("eval", folder, clicks[0])


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ('"$0" train "$@" --seed $RANK', "train.seed is 0 on rank 0 and 1 on rank 1"),
        (
            'sed "$((RANK + 2))d" "$1" >$TMPDIR/$RANK.csv; "$0" train $TMPDIR/$RANK.csv --ignore note',
            "read different data",
        ),
        (
            'sed "2000s/^./maybe,/" "$1" >$TMPDIR/$RANK.csv; "$0" train $TMPDIR/$RANK.csv --ignore note',
            ".csv:2000: ",
        ),
        ('cat "$1" | "$0" train /dev/stdin', "is a pipe"),
        (
            '"$0" train "$@" --set sharding.kind=column --set sparse.optimizer=rowwise_adagrad',
            "needs whole rows",
        ),
        ('"$0" train "$@" --set sharding.memory_limit=10000', "that takes at least"),
    ],
    ids=["settings", "files", "line", "pipe", "column", "memory"],
)
def test_bad_input_ends_all_ranks_with_its_cause(command, clicks, tmp_path, script, message):
    start = jobs.launcher(command.program, "gloo", 2)
    result = jobs.run(
        [*start, "sh", "-c", f"{script} --out $TMPDIR/run", command.program, *clicks],
        {"TMPDIR": str(tmp_path)},
    )
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert {path.suffix for path in tmp_path.iterdir()} <= {".csv"}


@pytest.mark.parametrize("servers", [0, 1])
def test_several_labels_and_groups_match_one_process(command, views_command, tmp_path, servers):
    run = [*views_command, "--group", "user", "--epochs", 2, *sets(train__batch_size=500, model__dropout=0)]
    jobs.train(command.program, 1, *run, "--out", tmp_path / "alone")
    jobs.train(
        command.program, 2 + servers, *run, *sets(servers__count=servers), "--out", tmp_path / "shared"
    )
    alone, shared = (
        json.loads((tmp_path / name / "metrics.json").read_text()) for name in ("alone", "shared")
    )
    for label, scores in alone["valid"]["labels"].items():
        assert shared["valid"]["labels"][label] == pytest.approx(scores, rel=2e-3)
    assert shared["profile"]["importance"][2][0]["column"] == "price"
