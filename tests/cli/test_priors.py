"""Grids, merging and comparison through the command line, and the page of a directory."""

import json
import re
import shutil

import pandas as pd
import pytest

import lsth_pipeline as lsth

SMALL = "--degree", 1, "--steps", 2, "--alpha", 0.5, "--samples", 40


@pytest.fixture
def run_json(cli):
    return lambda *args: json.loads(cli(*args, "--json").stdout)


def test_repeated_options_define_a_grid_that_inspect_exports(run_json, tmp_path):
    (tmp_path / "own_statistics.py").write_text("def size(sample):\n    return sample.n\n")
    directory, statistic = tmp_path / "priors", f"{tmp_path}/own_statistics.py:size"
    options = "--n", 20, "--n", 30, "--strength", 2, "--statistic", statistic
    priors = run_json("estimate", directory, *options, *SMALL)["priors"]
    assert [(prior["n"], prior["strength"]) for prior in priors] == [(20, 2), (30, 2)]

    shutil.copytree(priors[0]["store"], directory / "damaged")
    shutil.move(priors[1]["store"], directory / '"><b>.zarr')
    exports = "--statistics", tmp_path / "all.csv"
    stores = run_json("inspect", directory, *exports)["stores"]
    assert {(store["id"], store["seed"], store["alpha"]) for store in stores} == {
        (prior["id"], 0, 0.5) for prior in priors
    }
    custom = pd.read_csv(tmp_path / "all.csv").query("family == 'custom'")
    assert custom["mean"].tolist() == custom["n"].tolist() == [20, 20, 30]

    shutil.rmtree(directory / "damaged" / "batches")
    page = lsth.inspect(directory).to_html()
    assert "Main statistics against n" in page and "Unreadable stores" in page
    targets = re.findall('href="#([^"]+)"', page)
    assert len(targets) == 2 and all(f'id="{target}"' in page for target in targets)
    assert "<b>" not in page


def test_merge_and_compare_read_the_stores_of_a_grid(run_json, tmp_path):
    priors = run_json("estimate", tmp_path, "--n", 20, "--seed", 1, "--seed", 2, *SMALL)["priors"]
    stores = [prior["store"] for prior in priors]
    assert run_json("merge", *stores, stores[0], "--out", tmp_path / "all")["samples"] == 80
    assert "error" in run_json("merge", *stores, "--out", stores[0])
    comparison = run_json("compare", *stores, "--family", "norm", "--csv", tmp_path / "z.csv")
    [row] = comparison["statistics"]
    assert comparison["p_value"] == row["p_value"] > 0.01
    assert pd.read_csv(tmp_path / "z.csv")["z_score"][0] == pytest.approx(row["z_score"])


def test_grid_rejects_like(run_json, tmp_path):
    error = run_json("estimate", tmp_path, "--like", "Y.npy", "--seed", 1, "--seed", 2)["error"]
    assert "excludes --like" in error
