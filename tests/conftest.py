import json
import os
import random
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


def pytest_addoption(parser):
    parser.addoption("--holdall", default=ROOT / "build/bin/holdall", help="the program to test")
    parser.addoption(
        "--no-grpc", action="store_true", help="it was built without gRPC, as under the sanitizers"
    )


class Holdall:
    def __init__(self, program, has_grpc=True):
        self.has_grpc = has_grpc
        self.program = Path(program).resolve()

    def run(self, *arguments, status=0, env=None, **options):
        clean = {name: value for name, value in os.environ.items() if not name.startswith("HOLDALL_")}
        result = subprocess.run(
            [self.program, *map(str, arguments)],
            capture_output=True,
            text=True,
            timeout=600,
            env=clean | (env or {}),
            check=False,
            **options,
        )
        assert result.returncode == status, result.stderr
        return result

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def error(self, *arguments, status=2, **options):
        """The message of a run that must fail and print no result."""
        result = self.run(*arguments, status=status, **options)
        assert result.stdout == ""
        assert result.stderr.count("holdall: error: ") == 1
        return result.stderr

    def predict(self, *arguments):
        return [float(line) for line in self.run("predict", *arguments).stdout.splitlines()]


@pytest.fixture(scope="session")
def holdall(request):
    return Holdall(request.config.getoption("--holdall"), not request.config.getoption("--no-grpc"))


@pytest.fixture(scope="session")
def command(holdall):
    """The same, for tests that also import the package."""
    return holdall


@pytest.fixture(scope="session")
def real_data():
    folder = ROOT.parent / "shared/data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def ratings(tmp_path_factory):
    rng = random.Random(0)
    lines = ["user,item,rating,weight,day"]
    for row in range(4000):
        user, item = rng.randrange(30), rng.randrange(20)
        rating = min(5, max(1, round(1 + user % 3 + item % 3 + rng.gauss(0, 0.7))))
        lines.append(f"{user},i{item},{rating},{rng.choice([0.5, 1, 4])},2024-01-{1 + row // 200:02}")
    path = tmp_path_factory.mktemp("data") / "ratings.csv"
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture(scope="session")
def model(holdall, ratings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "liked"
    holdall.run(
        "train", ratings, "--label", "rating>=4", "--ignore", "weight", "--ignore", "day", "--out", folder
    )
    return folder


@pytest.fixture(scope="session")
def plays(tmp_path_factory):
    """A folder with a log, in which each user walks through one of six genres, and its side files.

    Each genre's last two items are in the side file alone. `later.csv` has each user's next two plays.
    """
    rng, folder = random.Random(0), tmp_path_factory.mktemp("plays")
    files = {name: ["user,item,day,liked"] for name in ("plays", "later")}
    for user in range(300):
        place, length = rng.randrange(30), rng.randrange(4, 14)
        for day in range(length + 2):
            place += rng.choice([1, 1, 1, 2])
            row = f"{user},i{user % 6 + 6 * (place % 30)},{day},{int(rng.random() < 0.8)}"
            files["plays" if day < length else "later"].append(row)
    files["items"] = ["item,genre,price", *(f"i{item},g{item % 6},{rng.random():.2f}" for item in range(192))]
    files["users"] = ["user,town", *(f"{user},t{user % 3}" for user in range(310))]
    for name, lines in files.items():
        (folder / f"{name}.csv").write_text("\n".join(lines) + "\n")
    return folder


@pytest.fixture(scope="session")
def recommenders(holdall, plays):
    """A folder for each kind. Only `sasrec` has the side files and the label."""
    common = [plays / "plays.csv", "--user", "user", "--item", "item", "--set", "model.dim=16"]
    holdall.run("train", *common, "--out", plays / "two_tower")
    sides = ["--join", plays / "items.csv", "--join", plays / "users.csv", "--label", "liked"]
    holdall.run("train", *common, *sides, "--time", "day", "--out", plays / "sasrec")
    return {kind: plays / kind for kind in ("two_tower", "sasrec")}


@pytest.fixture(scope="session")
def ranker(holdall, plays):
    sides = ["--join", plays / "items.csv", "--ignore", "day", "--kind", "user=category"]
    holdall.run("train", plays / "plays.csv", "--label", "liked", *sides, "--out", plays / "ranker")
    return plays / "ranker"


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """Two unrelated pairs of a certificate and its key, for loopback."""
    folder = tmp_path_factory.mktemp("tls")
    pairs = [(folder / f"{name}.pem", folder / f"{name}.key") for name in ("own", "stranger")]
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test"
    )
    for certificate, key in pairs:
        names = ["-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]
        subprocess.run(
            [*request.split(), *names, "-out", certificate, "-keyout", key], check=True, capture_output=True
        )
    return pairs


@pytest.fixture(scope="session")
def require_gpu(holdall):
    """Skips unless this kind of GPU is there. Those that HOLDALL_TEST_GPUS names must be."""
    counts = {kind["kind"]: kind["count"] for kind in holdall.json("devices")["devices"]}

    def require(kind):
        if counts[kind] == 0:
            assert kind not in os.environ.get("HOLDALL_TEST_GPUS", ""), f"there is no {kind} device"
            pytest.skip(f"there is no {kind} device")
        return kind

    return require


@pytest.fixture(scope="session")
def simulated_cuda(holdall):
    """The variables that give a process the simulated CUDA devices."""
    library = holdall.program.parents[1] / "lib/libsimulated_cuda.so"
    if not library.exists():
        pytest.skip("this build has no simulated CUDA device, which needs the CUDA toolkit's headers")
    return {"LD_PRELOAD": str(library)}


@pytest.fixture(scope="session")
def views(tmp_path_factory):
    """A folder with a log of three labels, and the items' side file. `noise` says nothing about any."""
    rng, folder = random.Random(0), tmp_path_factory.mktemp("views")
    for name, rows in {"train": 6000, "test": 3000}.items():
        lines = ["click,user,item,like,price,noise,seconds,weight"]
        for _ in range(rows):
            user, item, price = rng.randrange(60), rng.randrange(40), rng.random()
            click = rng.random() < 0.1 + 0.3 * (user % 3) * (1 - price) + 0.25 * (item % 2)
            like = "yes" if rng.random() < 0.02 + 0.3 * (item % 5 == 0) else "no"
            seconds = 500 + 200 * price + rng.gauss(0, 10)
            cells = [
                int(click),
                f"u{user}",
                f"i{item}",
                like,
                f"{price:.3f}",
                rng.choice("abc"),
                f"{seconds:.1f}",
            ]
            lines.append(",".join(map(str, [*cells, rng.choice([0.5, 1, 4])])))
        # Sorted by user, so that to shuffle only neighbouring rows would not do.
        lines[1:] = sorted(lines[1:], key=lambda line: line.split(",")[1])
        (folder / f"{name}.csv").write_text("\n".join(lines) + "\n")
    (folder / "items.csv").write_text("item,genre\n" + "".join(f"i{n},g{n % 5}\n" for n in range(40)))
    return folder


@pytest.fixture(scope="session")
def views_command(views):
    labels = [word for label in ("click", "like", "seconds") for word in ("--label", label)]
    return [views / "train.csv", *labels, "--weight", "weight", "--join", views / "items.csv"]


@pytest.fixture(scope="session")
def views_model(holdall, views, views_command):
    holdall.run(
        "train", *views_command, "--test", views / "test.csv", "--group", "user", "--out", views / "run"
    )
    return views / "run"
