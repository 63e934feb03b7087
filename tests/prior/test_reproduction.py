"""Stored samples are redrawn before a store is trusted with the current code."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import lsth_pipeline as lsth
from lsth_pipeline.api.estimation import get_cached_prior
from lsth_pipeline.api.prior_config import PriorConfig
from lsth_pipeline.cluster.connection import ClusterConfig
from lsth_pipeline.ensembles import dense
from lsth_pipeline.prior.reproduction import reproduces_batch
from lsth_pipeline.prior.sampling import Sampler

pytestmark = pytest.mark.filterwarnings("ignore:.*samples are too few")


class ChangedGenerator(np.random.Generator):
    """Simulates a NumPy release whose methods consume the bit stream differently."""

    def __init__(self, bit_generator):
        bit_generator.random_raw()
        super().__init__(bit_generator)


@pytest.mark.parametrize("is_finished", [True, False])
def test_changed_generator_neither_extends_nor_resumes_a_store(
    is_finished, tmp_path, monkeypatch, client
):
    arguments = {"n": 30, "degree": 2, "store": tmp_path / "prior.zarr", "client": client}
    prior = lsth.estimate(samples=20, **arguments)
    if not is_finished:
        shutil.rmtree(tmp_path / "prior.zarr" / "snapshots")
    paths = sorted(tmp_path.rglob("*"))
    with monkeypatch.context() as patch:
        patch.setattr(np.random, "Generator", ChangedGenerator)
        with pytest.raises(lsth.InputError, match="does not reproduce"):
            lsth.estimate(samples=40, **arguments)
        assert sorted(tmp_path.rglob("*")) == paths
        if is_finished:
            assert lsth.estimate(samples=20, **arguments).id == prior.id
    assert lsth.estimate(samples=40, **arguments).samples == 40


def test_cache_separates_code_that_probes_cannot_distinguish(client):
    def build_sampler(gain):
        def denoise(x, t):
            # The branch is taken on the iterates of sample 1, and on no probe.
            return np.tanh(x) * (gain if t == 2 and sampled_values & {round(x[0], 4)} else 1)

        return PriorConfig(lsth.CustomAMP(denoise, steps=3), degree=2).build_sampler(30)

    sampled_values = set()

    def record(x, t):
        if t == 2:
            sampled_values.add(round(x[0], 4))
        return np.tanh(x)

    replace(build_sampler(1), problem=lsth.CustomAMP(record, steps=3)).sample_rows([1])
    samplers = [build_sampler(gain) for gain in (1, 2, 1, 2)]
    assert samplers[0].spec == samplers[1].spec
    cluster = ClusterConfig(client=client)
    ids = [get_cached_prior(sampler, 8, cluster, progress=False).id for sampler in samplers]
    assert ids[0] == ids[2] != ids[1] == ids[3]


class OtherProcessorSampler(Sampler):
    """Simulates another processor, by changing the last bits of each product."""

    def sample_operator(self, indices):
        operator, rng = super().sample_operator(indices), np.random.default_rng(1)
        multiply = operator.multiply

        def multiply_inexactly(block):
            product = multiply(block)
            return product * (1 + 2e-7 * rng.standard_normal(product.shape)).astype(np.float32)

        operator.multiply = multiply_inexactly
        return operator


@pytest.mark.parametrize(
    "problem",
    ["nnpca", "sk", lsth.CustomAMP(np.sign), lsth.CustomAMP(lambda x: np.sin(9 * x), steps=20)],
    ids=["nnpca", "sk", "discontinuous", "chaotic"],
)
@pytest.mark.parametrize("batch", [range(1), range(2), range(24)])
def test_redraw_accepts_rounding_errors_and_rejects_another_seed(problem, batch):
    sampler = PriorConfig(problem).build_sampler(100)
    other_processor = OtherProcessorSampler(sampler.spec, sampler.problem, sampler.ensemble)
    totals = other_processor.sample_totals(batch)
    assert reproduces_batch(sampler, batch, totals)
    assert not reproduces_batch(replace(sampler, spec=replace(sampler.spec, seed=1)), batch, totals)


def test_fixed_point_sampler_reproduces_float32_samples_but_not_another_seed(monkeypatch):
    """The rounding flips signs of iterates, at which the Onsager term of `nnpca` jumps."""
    config, batch = PriorConfig(ensemble="gaussian", degree=2), range(16)
    with monkeypatch.context() as patch:
        patch.setattr(dense, "MIN_FIXED_POINT_SIZE", np.inf)
        totals = config.build_sampler(1000).sample_totals(batch)
    assert reproduces_batch(config.build_sampler(1000), batch, totals)
    assert not reproduces_batch(replace(config, seed=1).build_sampler(1000), batch, totals)
