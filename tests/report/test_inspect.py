"""`lsth inspect`: tables, JSON, CSV and pages, for every kind of store."""

import csv
import json
import shutil
from base64 import b64decode
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import lsth_pipeline as lsth
from lsth_pipeline.api.prior_config import PriorConfig
from lsth_pipeline.experiments.tensor_sweep import QUANTITIES, Measurements, Sweep
from lsth_pipeline.report.document import escape_formula
from lsth_pipeline.report.page import compute_tree_diagram
from lsth_pipeline.report.plots.priors import compute_history
from lsth_pipeline.report.prediction import predict_statistics
from lsth_pipeline.report.spectra import compute_ritz_spectrum
from lsth_pipeline.store.priors import PriorStore
from lsth_pipeline.store.tensor_sweeps import save_sweep
from lsth_pipeline.trees.rooted import count_edges, enumerate_trees

MARKUP = '<script>alert(1)<\\script><img src=x onerror="y">[bold]$\\frac$'


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def list_plot_titles(self):
        """Assert that there are no scripts or external resources, and return the plot titles."""
        for tag, attributes in self.tags:
            assert tag not in ("script", "link", "iframe", "object", "a")
            assert not any(name.startswith("on") for name in attributes)
        images = [attributes for tag, attributes in self.tags if tag == "img"]
        for image in images:
            svg = b64decode(image["src"].removeprefix("data:image/svg+xml;base64,"), validate=True)
            assert ElementTree.fromstring(svg).tag.endswith("svg")
        return [image["alt"] for image in images]


@pytest.fixture(scope="module")
def observed():
    return lsth.corrupt(lsth.GOE().matrix(400, 0), "constant", epsilon=0.05)


@pytest.fixture(scope="module")
def result(prior, observed):
    names = [f"row {index}" for index in range(400)]
    names[observed.rows[0]], names[observed.rows[1]] = "=1+1", MARKUP
    return lsth.solve(pd.DataFrame(observed.matrix, names, names), prior, epsilon=0.05)


def inspect_as_json(cli, *args):
    outcome = cli("inspect", *args, "--json")
    assert outcome.exit_code == 0, outcome.stderr
    return json.loads(outcome.stdout)


def test_prior_report_includes_spec_provenance_and_statistics(cli, prior):
    text = cli("inspect", prior.store).stdout
    for expected in (prior.id, "n = 400", "numpy", "standard error", "slack", "State evolution"):
        assert expected in text


def test_state_evolution_matches_closed_forms_and_monte_carlo(cli, prior):
    rows = {row["statistic"]: row for row in inspect_as_json(cli, prior.store)["state_evolution"]}
    assert rows["<(), v>"]["prediction"] == pytest.approx(np.pi**-0.5, abs=0.002)
    assert rows["mean x3^4"]["prediction"] == pytest.approx(3)
    assert len(rows) == 43
    for row in rows.values():
        assert row["mean"] == pytest.approx(row["prediction"], rel=0.1, abs=0.02)


def test_prior_exports_all_statistics_and_a_self_contained_page(cli, prior, tmp_path):
    inspect_as_json(cli, prior.store, "--csv", tmp_path / "p.csv", "--html", tmp_path / "p.html")
    table = pd.read_csv(tmp_path / "p.csv")
    for column in ("mean", "standard_error", "slack", "high"):
        np.testing.assert_allclose(table[column], getattr(prior, column), rtol=1e-10, atol=1e-15)
    page = ParsedPage((tmp_path / "p.html").read_text())
    assert {"Gram matrix", "Calibration deviations", "Convergence"} < set(page.list_plot_titles())
    tree_labels = [attributes["aria-label"] for tag, attributes in page.tags if tag == "svg"]
    assert tree_labels == list(enumerate_trees(4))


def test_sampling_history_matches_the_prior_and_its_alpha(prior):
    history = compute_history(prior, PriorStore(prior.store).read_batches(prior))
    assert history.running_moments[-1].count == prior.samples
    assert history.running_moments[-1].mean[-1] == pytest.approx(
        prior.mean[prior.spec.layout["norm"]]
    )
    assert len(history.deviations) == prior.calibration_samples
    assert 0 < np.mean(history.deviations.max(axis=1) > 1.0001) <= prior.spec.alpha


def test_tree_diagram_has_one_distinct_position_per_node():
    for tree in enumerate_trees(6):
        nodes = {(child, depth + 1) for _, depth, child in compute_tree_diagram(tree).edges}
        assert len(nodes) == count_edges(tree)


def test_ritz_spectrum_matches_the_matrix_spectrum(result, observed):
    (input_values, weights), (repaired_values, _) = map(compute_ritz_spectrum, result.lanczos)
    assert input_values[-1] == pytest.approx(np.linalg.eigvalsh(observed.matrix)[-1], rel=1e-4)
    assert repaired_values[-1] < result.prior.ceiling("norm") < input_values[-1]
    assert (weights.sum(), weights @ input_values**2) == pytest.approx((1, 1), abs=0.2)


def test_user_text_is_escaped_in_html_csv_and_terminal(cli, result, tmp_path):
    store = tmp_path / f"{MARKUP}\x1b[2J.zarr"
    replace(result, source=MARKUP).save(store)
    outcome = cli("inspect", store, "--html", tmp_path / "r.html", "--csv", tmp_path / "r.csv")
    assert "[bold]" in outcome.stdout
    assert "\x1b" not in outcome.stdout
    page = ParsedPage((tmp_path / "r.html").read_text())
    assert len(page.list_plot_titles()) == 4
    assert page.text.count(MARKUP) == 4  # the page's title and heading, the matrix, and a row
    with (tmp_path / "r.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    corrupted = [row for row in rows if row["corrupted"] == "1"]
    assert [int(row["row"]) for row in corrupted] == result.corrupted.tolist()
    assert [row["label"] for row in corrupted[:2]] == ["'=1+1", MARKUP]
    assert [float(row["v"]) for row in rows] == result.v.tolist()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *[(text, f"'{text}") for text in ("=A1", "+1", "-x", "@SUM(1)", " =1", "\tx")],
        ("a;=1", "a;'=1"),
        *[(value, value) for value in ("BRCA-1", "<(), v>", -1.5, None)],
    ],
)
def test_escape_formula_neutralizes_only_formulas(value, expected):
    assert escape_formula(value) == expected


@pytest.mark.parametrize("block_norm", [0, 1e30])
def test_result_page_renders_for_consistent_and_infeasible_inputs(prior, block_norm):
    Y = lsth.corrupt(lsth.GOE().matrix(400, 1), "signed", epsilon=0.2, norm=block_norm).matrix
    result = lsth.solve(Y, prior, epsilon=0.05)
    page = ParsedPage(result._repr_html_())
    assert len(page.list_plot_titles()) == 4
    assert ("infeasible" if block_norm else "consistent") in page.text


def test_unstored_prior_renders_as_a_notebook_fragment(prior):
    page = ParsedPage(replace(prior, store=None)._repr_html_())
    assert prior.id in page.text
    assert "html" not in dict(page.tags)


def test_directory_report_lists_finished_unfinished_and_damaged_stores(
    cli, prior, result, tmp_path
):
    shutil.copytree(prior.store, tmp_path / "a.zarr")
    PriorStore.open_or_create(tmp_path / "=b.zarr", PriorConfig().build_sampler(50).spec)
    result.save(tmp_path / "c.zarr")
    result.save(tmp_path / "d.zarr")
    metadata_file = tmp_path / "d.zarr" / "zarr.json"
    metadata_file.write_text(metadata_file.read_text().replace("repaired", "consistent"))
    (tmp_path / "notes.txt").write_text("not a store")
    stores = inspect_as_json(cli, tmp_path, "--csv", tmp_path / "all.csv")["stores"]
    assert [(store["name"], store["state"], store["n"]) for store in stores] == [
        ("=b.zarr", "unfinished", 50),
        ("a.zarr", "finished", 400),
        ("c.zarr", "repaired", 400),
        ("d.zarr", "unreadable", None),
    ]
    assert pd.read_csv(tmp_path / "all.csv")["name"][0] == "'=b.zarr"


def test_unfinished_prior_reports_its_sample_count(cli, prior, tmp_path):
    store = PriorStore.open_or_create(tmp_path / "p.zarr", prior.spec)
    batch_name = min((PriorStore(prior.store).location / "batches").list_children())
    shutil.copytree(f"{prior.store}/batches/{batch_name}", f"{store.location}/batches/{batch_name}")
    data = inspect_as_json(cli, store.location, "--html", tmp_path / "p.html")
    assert (data["finished"], data["samples_stored"]) == (False, int(batch_name.split("-")[1]))
    assert "resume" in ParsedPage((tmp_path / "p.html").read_text()).text


def test_invalid_arguments_exit_2_and_write_nothing(cli, prior, tmp_path):
    page, unfinished = tmp_path / "page.html", tmp_path / "stores" / "p.zarr"
    PriorStore.open_or_create(unfinished, prior.spec)
    (tmp_path / "empty").mkdir()
    for args, expected_message in [
        ([tmp_path / "missing"], "does not exist"),
        ([tmp_path / "empty"], "not an lsth store"),
        ([unfinished, "--html", page, "--csv", tmp_path / "p.csv"], "no table"),
        ([unfinished, "--html", page, "--csv", page], "separate paths"),
    ]:
        outcome = cli("inspect", *args)
        assert (outcome.exit_code, expected_message in outcome.stderr, page.exists()) == (
            2,
            True,
            False,
        )
    page.write_text("user data")
    assert cli("inspect", unfinished, "--html", page).exit_code == 2
    assert page.read_text() == "user data"
    assert cli("inspect", unfinished, "--html", page, "--overwrite").exit_code == 0
    assert page.read_text().startswith("<!doctype html>")


@pytest.mark.parametrize("name", ["canary:problem", "canary.py:problem", "canary"])
def test_inspect_never_runs_code_that_a_store_names(cli, prior, tmp_path, monkeypatch, name):
    (tmp_path / "canary.py").write_text("open('ran', 'w').close()")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    # Without stored limits, the report computes them from the spec.
    untrusted_prior = replace(prior, spec=replace(prior.spec, problem={"name": name}), limit=None)
    PriorStore.open_or_create("p.zarr", untrusted_prior.spec).publish(untrusted_prior, [])
    assert "not built in" in cli("inspect", "p.zarr").stdout
    assert inspect_as_json(cli, ".")["stores"][0]["problem"] == name
    assert lsth.open_prior("p.zarr").spec == untrusted_prior.spec
    assert not (tmp_path / "ran").exists()


def test_prediction_reports_the_step_limit(prior):
    assert "limit" in predict_statistics(replace(prior.spec, steps=1000)).unavailable_reason


def test_inspect_reports_tensor_stores(cli, tmp_path):
    tensor = np.einsum("i,j,k->ijk", *[np.arange(1.0, 5)] * 3)
    lsth.complete(tensor).save(tmp_path / "completion.zarr")
    lsth.refute([[1, 2, 3], [-1, 2, 3]]).save(tmp_path / "refutation.zarr")
    values = np.arange(2.0 * len(QUANTITIES)).reshape(1, 1, 2, -1)
    save_sweep(tmp_path / "sweep.zarr", Measurements(Sweep((20,), (1,), trials=2), values), False)
    assert inspect_as_json(cli, tmp_path / "completion.zarr")["shape"] == [4, 4, 4]
    assert inspect_as_json(cli, tmp_path / "refutation.zarr")["clauses"] == 2
    assert (
        inspect_as_json(cli, tmp_path / "sweep.zarr")["means"][0][QUANTITIES[0]]
        == len(QUANTITIES) / 2
    )
    assert "4 × 4 × 4" in ParsedPage(lsth.inspect(tmp_path / "completion.zarr").to_html()).text
    kinds = [store["kind"] for store in inspect_as_json(cli, tmp_path)["stores"]]
    assert kinds == ["completion", "refutation", "sweep"]
