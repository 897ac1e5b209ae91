"""Joins a model's shards by the rules of docs/model-format.md, with no code of Holdall's."""

import json

import numpy as np
from safetensors.numpy import load_file


def whole_tensors(folder, stem):
    """`stem` is "weights" or "optimizer"."""
    manifest = json.loads((folder / "model.json").read_text())
    tensors = load_file(folder / f"{stem}.safetensors")
    files = [load_file(folder / f"{stem}-{rank}.safetensors") for rank in range(manifest.get("ranks", 0))]
    for name in {name for file in files for name in file}:
        placement = manifest["placements"][name.removeprefix("table.").rpartition(".")[0]]
        parts = [files[rank][name] for rank in placement["ranks"] or [0]]
        tensors[name] = np.concatenate(parts, axis=1 if placement["kind"] == "column" else 0)
        for position, part in enumerate(parts if placement["kind"] == "row" else []):
            tensors[name][position :: len(parts)] = part
    return tensors


def assert_same_tensors(folder, expected_folder, stem, tolerance=0):
    actual, expected = whole_tensors(folder, stem), whole_tensors(expected_folder, stem)
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=0, atol=tolerance, err_msg=name)
