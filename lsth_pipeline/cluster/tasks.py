"""The sampling task. It returns its totals, so workers need no access to the store."""

from lsth_pipeline.cluster.settings import use_single_blas_thread
from lsth_pipeline.prior.sampling import Sampler, Totals


def sample_batch(sampler: Sampler, batch: range) -> Totals:
    """Return the totals of the samples in `batch`. One BLAS thread makes them reproducible."""
    with use_single_blas_thread():
        return sampler.sample_totals(batch)
