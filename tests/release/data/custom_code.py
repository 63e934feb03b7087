"""The user code of the stores in version-1-custom.tar.xz, which Python 3.11 wrote."""

import numpy as np

import lsth_pipeline as lsth


def build_problem(gain=2.0):
    return lsth.CustomAMP(lambda x: np.tanh(gain * x), rounding=np.sign, steps=3)


def build_entries(shape=4.0):
    return lsth.CustomEntries(
        lambda size, rng: rng.gamma(shape, 1, size), mean=shape, std=shape**0.5
    )


def build_matrices(diagonal=1.0):
    def sample(n, rng):
        upper = np.triu(rng.standard_normal((n, n)), 1)
        return (upper + upper.T + np.diag(diagonal * rng.standard_normal(n))) / n**0.5

    return lsth.CustomMatrices(sample)
