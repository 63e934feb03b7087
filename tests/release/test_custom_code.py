"""Stores of custom code that the release wrote under Python 3.11, with hashes of its bytecode."""

import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import lsth_pipeline as lsth

DATA_DIRECTORY = Path(__file__).parent / "data"
CODE = runpy.run_path(str(DATA_DIRECTORY / "custom_code.py"))


@pytest.fixture(params=["goe", "entries", "matrices"])
def stored(request, tmp_path):
    shutil.unpack_archive(DATA_DIRECTORY / "version-1-custom.tar.xz", tmp_path)
    directory, build_ensemble = tmp_path / request.param, CODE.get(f"build_{request.param}")
    code = {"problem": CODE["build_problem"](), "ensemble": build_ensemble and build_ensemble()}
    changed_code = [code | {"problem": CODE["build_problem"](2.05)}]
    if build_ensemble:
        changed_code.append(code | {"ensemble": build_ensemble(3.0)})
    result = lsth.open_result(directory / "result.zarr")
    assert result.prior.spec.problem["code"].endswith("-py3.11")
    return SimpleNamespace(
        matrix=np.load(directory / "matrix.npy"),
        store=directory / "prior.zarr",
        result=result,
        code=code,
        changed_code=changed_code,
    )


def test_verify_accepts_only_code_that_reproduces_the_result(stored):
    arguments = stored.matrix, stored.result, stored.store
    assert lsth.verify(*arguments, problem=stored.code["problem"]).ok
    verification = lsth.verify(*arguments, problem=stored.changed_code[0]["problem"])
    assert not verification.ok and "`problem` may differ" in verification.failures[-1]


@pytest.mark.parametrize("has_store", [True, False])
def test_solve_accepts_only_code_that_reproduces_the_samples(stored, has_store):
    prior = stored.store if has_store else stored.result.prior
    result = lsth.solve(stored.matrix, prior, epsilon=0.1, **stored.code)
    assert (result.status, result.corrupted.tolist()) == ("repaired", [10, 19, 24, 31])
    np.testing.assert_allclose(result.v, stored.result.v, atol=1e-6)
    assert lsth.verify(stored.matrix, result, stored.store, stored.code["problem"]).ok
    for code in stored.changed_code:
        with pytest.raises(lsth.InputError, match="do not reproduce the samples"):
            lsth.solve(stored.matrix, prior, epsilon=0.1, **code)


def test_estimate_extends_only_with_code_that_reproduces_the_samples(stored, client):
    arguments = {"n": 40, "degree": 2, "alpha": 0.1, "samples": 200, "client": client}
    for code in stored.changed_code:
        with pytest.raises(lsth.InputError, match="does not reproduce"):
            lsth.estimate(store=stored.store, **arguments, **code)
    extended = lsth.estimate(store=stored.store, **arguments, **stored.code)
    assert extended.spec == stored.result.prior.spec
    assert stored.result.prior.id in extended.earlier_ids
    expected = lsth.estimate(**arguments, **stored.code)
    np.testing.assert_allclose(extended.mean, expected.mean, rtol=1e-4, atol=1e-5)
