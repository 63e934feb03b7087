"""Bulk sampling of float32 and int8 variates directly from a generator's raw bits."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from lsth_pipeline.errors import InputError
from lsth_pipeline.linalg.operators import Array

type Rng = np.random.Generator
type SampleMethod = Callable[[Any, Rng, int], Array]

CHUNK_SIZE = 2**16  # The temporaries of this many variates fit in cache.
MIN_COMPILED_WORDS = 2**11  # This many amortise copying a generator's state.
MAX_NORMAL = 6.77  # The Box–Muller radius √(−2 log 2⁻³³) of the smallest 32-bit level, rounded up.
TABLE_BITS = 14  # The number of leading bits that index a categorical sampler's lookup table.


def sample_in_chunks(sample: SampleMethod) -> SampleMethod:
    """Decorate a method `sample(rng, count)` so that it runs on `CHUNK_SIZE` values at a time."""

    @wraps(sample)
    def sample_all(self: Any, rng: Rng, count: int) -> Array:
        first_chunk = sample(self, rng, min(count, CHUNK_SIZE))
        if count <= CHUNK_SIZE:
            return first_chunk
        values = np.empty(count, first_chunk.dtype)
        values[:CHUNK_SIZE] = first_chunk
        for start in range(CHUNK_SIZE, count, CHUNK_SIZE):
            values[start : start + CHUNK_SIZE] = sample(self, rng, min(count - start, CHUNK_SIZE))
        return values

    return sample_all


def sample_uint32(rng: Rng, count: int) -> Array:
    """Sample `count` uniform 32-bit unsigned integers."""
    generator, word_count = rng.bit_generator, (count + 1) // 2
    if word_count < MIN_COMPILED_WORDS or not isinstance(generator, np.random.SFC64):
        return generator.random_raw(word_count).view(np.uint32)[:count]
    from lsth_pipeline.ensembles.kernels.variates import fill_sfc64

    state, words = generator.state, np.empty(word_count, np.uint64)
    fill_sfc64(state["state"]["state"], words)
    generator.state = state
    return words.view(np.uint32)[:count]


def sample_quantile_levels(rng: Rng, count: int) -> Array:
    """Sample uniform levels that exclude 0 and 1, where a quantile may be infinite."""
    return rng.uniform(2**-53, 1 - 2**-53, count)


def sample_normals(rng: Rng, count: int) -> Array:
    """Sample float32 standard normals, of magnitude below `MAX_NORMAL`, from 32 bits each."""
    from lsth_pipeline.ensembles.kernels.variates import transform_box_muller

    values = sample_uint32(rng, count + count % 2).view(np.float32)
    transform_box_muller(values)
    return values[:count]


class CategoricalSampler:
    """Samples `values` in proportion to `weights`, from one 32-bit integer for each variate."""

    def __init__(self, values: Array, weights: Array) -> None:
        self._values = values.astype(np.float32)
        # An integer selects the value whose index is the number of thresholds below it.
        self._thresholds = (np.cumsum(weights[:-1]) / weights.sum() * (2**32 - 1)).astype(np.uint32)
        # The table maps the leading bits to a value, or to NaN if the remaining bits matter.
        bucket_width = 2 ** (32 - TABLE_BITS)
        first = self._search_values(np.arange(0, 2**32, bucket_width))
        last = self._search_values(np.arange(bucket_width - 1, 2**32, bucket_width))
        self._table = np.where(first == last, first, np.float32("nan"))

    def _search_values(self, integers: Array) -> Array:
        return self._values[np.searchsorted(self._thresholds, integers)]

    @sample_in_chunks
    def sample(self, rng: Rng, count: int) -> Array:
        """Sample `count` values in float32."""
        if len(self._values) == 1:
            return self._values.repeat(count)
        integers = sample_uint32(rng, count)
        values = self._table.take(integers >> (32 - TABLE_BITS))
        table_misses = np.flatnonzero(np.isnan(values))
        values[table_misses] = self._search_values(integers[table_misses])
        return values

    @sample_in_chunks
    def sample_signs(self, rng: Rng, count: int) -> Array:
        """Sample from two values in int8, as −1 for the first and 1 for the second."""
        if self._thresholds[0] == 2**31 - 1:  # Equal weights need only one bit for each sign.
            bits = np.unpackbits(sample_uint32(rng, count // 32 + 1).view(np.uint8), count=count)
        else:
            bits = sample_uint32(rng, count) > self._thresholds[0]
        return 2 * bits.view(np.int8) - 1


def call_sampler(sample: Callable[..., Any], size: int, rng: Rng, shape: tuple[int, ...]) -> Array:
    """Call a user's `sample(size, rng)`, and check that it returns finite reals of `shape`."""
    try:
        output = sample(size, rng)
        values = np.asarray(output.toarray() if hasattr(output, "toarray") else output)
    except Exception as error:
        raise InputError(f"The sampler raised {type(error).__name__}: {error}") from error
    if values.shape != shape or values.dtype.kind not in "biuf":
        raise InputError(
            f"The sampler must return real numbers of shape {shape}; got {values.dtype} of shape "
            f"{values.shape}."
        )
    if not np.isfinite(values).all():
        raise InputError("The sampler must return finite numbers; got NaN or infinity.")
    return values.astype(np.result_type(values, np.float32), copy=False)


def sample_source(source: Any, count: int, rng: Rng) -> Array:
    """Sample `count` float64 values from a SciPy distribution or a function `source(size, rng)`."""

    def sample(size: int, rng: Rng) -> Any:
        if hasattr(source, "rvs"):
            return source.rvs(size=size, random_state=rng)
        if hasattr(source, "sample") and not callable(source):  # such as scipy.stats.Normal()
            return source.sample(size, rng=rng)
        return source(size, rng)

    return call_sampler(sample, count, rng, (count,)).astype(float, copy=False)
