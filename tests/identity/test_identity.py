"""User code: what its identity covers, how it is sent to workers, and when it is imported."""

import json
import os
import pickle
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import lsth_pipeline as lsth
from lsth_pipeline.amp import build_problem
from lsth_pipeline.api.prior_config import PriorConfig
from lsth_pipeline.cluster.local import start_local_cluster
from lsth_pipeline.cluster.serialization import pickle_by_value
from lsth_pipeline.ensembles import build_ensemble
from lsth_pipeline.identity import compute_identity, is_compatible

pytestmark = pytest.mark.filterwarnings("ignore:.*samples are too few")

# Each 0.5 is a value that affects the algorithm's outputs.
CELL = """
import dataclasses, functools, numpy as np, lsth_pipeline as lsth
from scipy.stats import norm
from lsth_pipeline.amp.nnpca import NonNegativePCA

LEVEL, TABLE, MODES = 0.5, np.array([1, 0.5]), {"soft", "hard", "firm"}

@functools.cache
def recurse(k):
    return 0.5 if k == 0 else recurse(k - 1)

@dataclasses.dataclass
class Squash:
    gain: float
    offset = 0.5

    @functools.cached_property
    def width(self):
        return 0.5

    def __call__(self, x):
        return np.tanh(self.gain * x / self.width) + self.offset

def build_denoiser(gain, squash):
    def f(x, shift=0.5, *, weight=0.5):
        offset = sum(0.5 * LEVEL for mode in MODES if mode in {"soft", "odd", "even"})
        return squash(gain * x + shift) + weight * offset * TABLE[1] * recurse(2) * norm.cdf(x)
    return f

def add_offset(x, by):
    return x + by

class Leaky(NonNegativePCA):
    def output(self, iterates):
        return iterates[-1] + LEVEL

output = functools.partial(add_offset, by=0.5)
problem = lsth.CustomAMP(build_denoiser(0.5, Squash(0.5)), output=output, steps=3)
"""


def run_cell(source):
    """Execute `source` without a file, as a notebook does, and return its globals."""
    scope = {"__name__": "__main__"}
    exec(source, scope)
    return scope


@pytest.mark.parametrize("index", range(CELL.count("0.5")))
def test_identity_covers_every_value_that_the_code_reads(index):
    parts = CELL.split("0.5")
    changed = "0.5".join(parts[: index + 1]) + "0.6" + "0.5".join(parts[index + 1 :])
    assert compute_identity(run_cell(changed)["problem"]) != compute_identity(
        run_cell(CELL)["problem"]
    )


def test_identity_depends_on_code_but_not_on_comments_or_earlier_calls():
    problem = run_cell(CELL)["problem"]
    before = compute_identity(problem)
    lsth.run_amp(lsth.GOE().matrix(30, 0), problem)
    assert (
        compute_identity(problem)
        == before
        == compute_identity(run_cell("# a note\n\n" + CELL)["problem"])
    )
    for old, new in (
        ("x + by", "x - by"),
        ("np.tanh", "np.sin"),
        ("import norm", "import logistic as norm"),
    ):
        assert compute_identity(run_cell(CELL.replace(old, new))["problem"]) != before


def test_fingerprints_equal_the_recorded_values():
    """Stores hold these values, so they must not depend on the version of Python or of lsth."""
    problem = lsth.CustomAMP(lambda x: np.tanh(2 * x), rounding=np.sign)
    ensemble = lsth.CustomEntries(lambda size, rng: rng.standard_normal(size))
    assert is_compatible(
        compute_identity(problem), {"name": "custom", "code": "probe1-0c06c105f414b6415f22"}
    )
    assert is_compatible(
        compute_identity(ensemble), {"name": "custom", "code": "probe1-036ae0023ff607e0f012"}
    )


def test_identity_tolerates_float32_rounding_and_detects_small_changes():
    for gain in np.linspace(1, 3, 20):
        exact, rounded, changed = (
            compute_identity(lsth.CustomAMP(f))
            for f in (
                lambda x, gain=gain: np.tanh(gain * x),
                lambda x, gain=gain: np.tanh(gain * x).astype(np.float32),
                lambda x, gain=gain: np.tanh(1.001 * gain * x),
            )
        )
        assert is_compatible(rounded, exact) and not is_compatible(changed, exact)


def test_fingerprints_match_across_a_quantization_boundary():
    identity = {"name": "custom", "code": "probe1-" + "00000" * 4}
    for digits, expected in ("00001", True), ("fffff", True), ("00002", False):
        assert is_compatible(identity | {"code": "probe1-" + digits * 4}, identity) == expected


@pytest.mark.parametrize(
    "arguments",
    [
        {"f": lambda x, t: np.tanh(x) + (t == 24)},
        {"f": lambda x: np.where(x > 50, 0, np.tanh(x))},
        {"f": lambda x: np.tanh(x) + np.eye(300)[299]},
        {"f": np.tanh, "derivative": lambda x: 0.5},
        {"f": np.tanh, "rounding": np.sign},
        {"f": np.tanh, "output": np.abs},
    ],
    ids=["last step", "tail", "one row", "derivative", "rounding", "output"],
)
def test_spec_covers_each_part_of_a_custom_amp(arguments):
    original, changed = (
        PriorConfig(problem, steps=25).build_sampler(300).spec.problem
        for problem in (lsth.CustomAMP(np.tanh), lsth.CustomAMP(**arguments))
    )
    assert not is_compatible(changed, original)


def test_identity_of_a_scipy_distribution_depends_only_on_its_samples():
    def identify(distribution):
        return compute_identity(lsth.CustomEntries(distribution))["code"]

    tables = [stats.rv_discrete(values=([0, 1], [p, 1 - p]), name="t")() for p in (0.2, 0.8)]
    distributions = [stats.t(8), stats.t(9), stats.t(df=7), stats.chi2(8), *tables]
    assert len(set(map(identify, distributions))) == len(distributions)
    upgraded = stats.t(8)
    upgraded.dist.__doc__ = "Reworded."
    assert identify(upgraded) == identify(stats.t(8))


def test_identity_covers_user_code_nested_in_a_built_in_ensemble():
    first, second = (
        compute_identity(lsth.Spiked(2, noise=lsth.CustomEntries(stats.t(df)))) for df in (8, 9)
    )
    assert not is_compatible(first, second)


def test_denoisers_that_differ_by_an_environment_variable_get_different_priors(monkeypatch, client):
    problem = lsth.CustomAMP(lambda x: np.tanh(float(os.environ["GAIN"]) * x), steps=2)
    priors = []
    for gain in "1", "2":
        monkeypatch.setenv("GAIN", gain)
        priors.append(lsth.estimate(problem, n=30, samples=8, client=client))
    assert priors[0].spec.id != priors[1].spec.id
    with pytest.raises(lsth.InputError, match="has changed its outputs"):
        lsth.solve(lsth.GOE().matrix(30, 0), priors[0], epsilon=0.1, problem=problem)


ANNOTATED_MODULE = """
import dataclasses, typing, numpy as np, lsth_pipeline as lsth
if typing.TYPE_CHECKING:
    from numpy.typing import NDArray

class Gain(typing.NamedTuple):
    value: float

@dataclasses.dataclass
class Shift:
    value: float
    table: NDArray | None = None

class Denoiser:
    gain: Gain = Gain(2.0)

    def __call__(self, x: NDArray, t: int) -> NDArray:
        return squash(self.gain.value * x + Shift(0.1).value * t)

def squash(x: NDArray) -> NDArray:
    return np.tanh(x)

problem = lsth.CustomAMP(Denoiser(), output=squash, steps=2)
"""


def test_annotated_code_gives_the_same_prior_as_plain_code(tmp_path, monkeypatch, client):
    (tmp_path / "annotated.py").write_text(ANNOTATED_MODULE)
    monkeypatch.setattr(sys, "path", list(sys.path))
    annotated = lsth.estimate(f"{tmp_path}/annotated.py:problem", n=30, samples=8, workers=1)
    plain = lsth.CustomAMP(lambda x, t: np.tanh(2 * x + 0.1 * t), output=np.tanh, steps=2)
    assert annotated.id == lsth.estimate(plain, n=30, samples=8, client=client).id


@pytest.mark.skipif(sys.version_info < (3, 15), reason="`lazy import` requires Python 3.15")
def test_lazy_imports_are_probed_and_pickled():
    # The probes never take the branch that uses `math`, so that import stays unresolved.
    cell = (
        "lazy import math, numpy as np\ndef f(x):\n    return np.tanh(x) if len(x) > 1 else math.pi"
    )
    function = run_cell(cell)["f"]
    assert compute_identity(lsth.CustomAMP(function)) == compute_identity(lsth.CustomAMP(np.tanh))
    assert pickle.loads(pickle_by_value(function))([0]) == np.pi


def test_subclass_identity_differs_from_its_parent_and_covers_its_globals(client):
    scope, ids = run_cell(CELL), {lsth.estimate(n=30, samples=8, client=client).spec.id}
    for scope["LEVEL"] in 1, 2:
        ids.add(lsth.estimate(scope["Leaky"](), n=30, samples=8, client=client).spec.id)
    assert len(ids) == 3


def test_identity_accepts_code_that_holds_unpicklable_objects():
    lock = threading.Lock()
    expected = compute_identity(lsth.CustomAMP(np.abs))
    assert compute_identity(lsth.CustomAMP(lambda x: lock and abs(x))) == expected


def test_estimate_rejects_code_that_cannot_be_sent_to_workers(client):
    lock = threading.Lock()
    for f in (lambda x: lock and x), np.frompyfunc(abs, 1, 1):
        with pytest.raises(lsth.InputError, match=r"pickle|real numbers"):
            lsth.estimate(lsth.CustomAMP(f), n=30, client=client)


def test_script_has_the_same_identity_and_runs_on_worker_processes(tmp_path, client):
    last_line = "print(lsth.estimate(problem, n=30, samples=8, workers=1).id)"
    (tmp_path / "script.py").write_text(CELL + last_line)
    environment = os.environ | {"PYTHONHASHSEED": "123"}
    output = subprocess.check_output([sys.executable, tmp_path / "script.py"], env=environment)
    local_prior = lsth.estimate(run_cell(CELL)["problem"], n=30, samples=8, client=client)
    assert output.decode().strip() == local_prior.id


def test_module_runs_on_a_worker_without_its_files(tmp_path, monkeypatch, client):
    (tmp_path / "own_parts.py").write_text(CELL)
    (tmp_path / "own_amp.py").write_text(
        "import lsth_pipeline as lsth, own_parts\n"
        "problem = lsth.CustomAMP(lambda x: own_parts.problem.f(x), steps=2)\n"
    )
    monkeypatch.setattr(sys, "path", list(sys.path))
    with start_local_cluster(1) as remote:
        remote_prior = lsth.estimate(
            f"{tmp_path}/own_amp.py:problem", n=30, samples=8, client=remote
        )
    monkeypatch.chdir(tmp_path)
    assert lsth.estimate("own_amp:problem", n=30, samples=8, client=client).id == remote_prior.id
    sys.modules["own_parts"].LEVEL = 9
    assert compute_identity(sys.modules["own_amp"].problem, 30) != remote_prior.spec.problem


def test_flow_accepts_a_module_and_stores_never_import_it(tmp_path, lsth_process, cli, monkeypatch):
    (tmp_path / "flowing.py").write_text(
        "import pathlib, numpy as np, lsth_pipeline as lsth\n"
        "pathlib.Path('imported').touch()\n"
        "amp = lsth.CustomAMP(lambda x: np.tanh(2 * x), steps=3, name='flowing')\n"
        "ensemble = lsth.CustomEntries(lambda size, rng: rng.standard_normal(size))\n"
    )
    np.save(tmp_path / "Y.npy", lsth.GOE().matrix(60, 0))
    code_options = "--problem", "flowing:amp", "--ensemble", "flowing:ensemble"
    summary = lsth_process(
        "run", "Y.npy", "--epsilon", 0.05, "--samples", 400, "--out", "out", *code_options
    )
    assert summary["results"][0]["status"] == "consistent"

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "imported").unlink()
    assert cli("inspect", "out/Y.zarr").exit_code == 0
    rejected = cli("verify", "Y.npy", "out/Y.zarr")
    assert rejected.exit_code == 2 and "--problem module:object" in rejected.stderr

    result = lsth.open_result("out/Y.zarr")
    for description in {"name": "flowing:amp"}, {"name": "flowing"}:
        prior = replace(result.prior, spec=replace(result.prior.spec, problem=description))
        with pytest.raises(lsth.InputError, match="must be one of"):
            lsth.verify("Y.npy", replace(result, prior=prior))
    for build in build_problem, build_ensemble:
        with pytest.raises(lsth.InputError, match="must be one of"):
            build("flowing:amp")
    assert not (tmp_path / "imported").exists()
    assert json.loads(cli("verify", "Y.npy", "out/Y.zarr", *code_options[:2], "--json").stdout)[
        "ok"
    ]


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("no_such_module:amp", "ModuleNotFoundError"),
        ("numpy:no_such_object", "AttributeError"),
        ("numpy:tanh", "Create one with lsth.CustomAMP"),
        (np.tanh, "wrap it in lsth.CustomAMP"),
    ],
)
def test_invalid_reference_error_names_the_cause(reference, message, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(lsth.InputError, match=message):
        lsth.run_amp(np.eye(3), reference)


@pytest.mark.parametrize("wrapper", ["numba.njit", "numba.vectorize", "np.vectorize"])
def test_compiled_denoiser_identity_follows_its_function(wrapper, client):
    cell = f"import numba, numpy as np\n@{wrapper}\ndef f(x):\n    return np.tanh(2 * x)"
    problem, other = (lsth.CustomAMP(run_cell(c)["f"], steps=2) for c in (cell, cell + " + 1"))
    before = lsth.estimate(problem, n=30, samples=8, client=client).spec.problem
    lsth.run_amp(lsth.GOE().matrix(30, 0), problem)
    assert compute_identity(problem, 30) == before != compute_identity(other, 30)
