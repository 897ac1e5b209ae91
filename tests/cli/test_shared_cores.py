import os


def test_threads_that_crowd_one_core_train_the_same_model(holdall, tmp_path):
    log, core = tmp_path / "clicks.tsv", min(os.sched_getaffinity(0))
    holdall.run("generate", "--rows", 20_000, "--out", log)

    def tensors(threads):
        out = tmp_path / f"on-{threads}"
        train = ("train", log, "--model", "deepfm", "--epochs", 1, "--threads", threads, "--out", out)
        holdall.run(*train, preexec_fn=lambda: os.sched_setaffinity(0, {core}))
        return {path.name: path.read_bytes() for path in out.glob("*.safetensors")}

    alone = tensors(1)
    assert alone
    assert tensors(4) == alone
