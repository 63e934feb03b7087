from functools import partial

import pytest

import lsth_pipeline as lsth


@pytest.fixture(scope="session")
def solve(client):
    """`lsth.solve` without a prior: it estimates one from few samples, and caches it."""
    options = {"alpha": 0.02, "samples": 680, "progress": False}
    return partial(lsth.solve, epsilon=0.05, problem="pca", client=client, **options)
