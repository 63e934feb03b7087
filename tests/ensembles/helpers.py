"""Example ensembles, and sampling utilities that the ensemble tests share."""

import numpy as np

import lsth_pipeline as lsth
from lsth_pipeline.api.prior_config import PriorConfig
from lsth_pipeline.ensembles import build_ensemble

DENSE_ENSEMBLES = {
    "gaussian": build_ensemble("gaussian"),
    "rademacher": build_ensemble("rademacher"),
    "uniform": build_ensemble("uniform"),
    "dense graph": lsth.discrete([0, 1], [0.7, 0.3], diagonal=0),
    "skewed": lsth.discrete(np.arange(20), 0.5 ** np.arange(20)),
    "sparse graph": lsth.discrete([0, 1], [0.96, 0.04], diagonal=0),
    "sparse signs": lsth.discrete([-1, 0, 2], [0.03, 0.95, 0.02]),
}
# The contract includes the moments of `distribution`, so these parameters keep the entries close to
# it: many features, a weak spike, and Gaussian entries with the GOE's diagonal.
ALL_ENSEMBLES = DENSE_ENSEMBLES | {
    "goe": lsth.GOE(),
    "wishart": lsth.Wishart(10**6),
    "spiked": lsth.Spiked(0.5, "signs"),
    "universal": build_ensemble(
        {"name": "universal", "entries": {"name": "gaussian", "diagonal": 2**0.5}}
    ),
}


def spawn_rngs(count, seed=0):
    return np.random.default_rng(seed).spawn(count)


def convert_to_dense(operator):
    """Return the matrices of `operator`, at the cost of n products."""
    identity = np.eye(operator.n, dtype=np.float32)
    return operator.multiply(np.tile(identity, (operator.count, 1, 1))).astype(float)


def build_sampler(ensemble, n, seed=0):
    return PriorConfig(ensemble=ensemble, seed=seed).build_sampler(n)


def sample_statistics(ensemble, n, count, seed):
    """Return a prior's statistics for `count` samples, one row each, and their layout."""
    sampler = build_sampler(ensemble, n, seed)
    return sampler.sample_rows(range(count)), sampler.spec.layout
