"""The choice of a transform and an offset, by running the search on each plausible candidate."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lsth_pipeline.tensor.completion.offsets import Offsets, find_dominant_offsets
from lsth_pipeline.tensor.completion.search.selection import Search
from lsth_pipeline.tensor.completion.transforms import TRANSFORMS, Encoding, is_in_domain
from lsth_pipeline.tensor.completion.validation import (
    compute_excess_z_score,
    compute_mean_magnitude,
)
from lsth_pipeline.tensor.entries import Entries, Floats, compute_rms

# Each transform replaces the previous one unless its held-out loss is larger by this many standard
# errors. On heavy-tailed values that loss is too noisy to favour the square root reliably, whereas
# the exponential can amplify an error without bound, so it must be significantly better.
_MAX_Z_SCORES = {"sqrt": 2, "log": -2}
# Values are heavy-tailed if the largest 1% carry this fraction of the squared deviations from the
# mean. That fraction is 8% for a normal distribution.
_MIN_TAIL_ENERGY = 0.2
_MIN_SPREAD_RATIO = 1.5  # Noise is uneven if larger predictions have this multiple of the error.
_MIN_SPREAD_SAMPLE = 40  # With fewer held-out entries, that ratio is mostly chance.
_OFFSET_ERROR_RATIO = 0.95  # Offsets cost atoms, so they must reduce the held-out error.


class _Candidate(NamedTuple):
    """A search on encoded values, and its held-out errors relative to the values' magnitude."""

    encoding: Encoding
    search: Search
    errors: Floats


def select_encoding(
    entries: Entries,
    is_held_out: NDArray[np.bool_],
    transform: str,
    loss: str,
    max_rank: int,
    run_search: Callable[[Encoding], Search],
) -> tuple[Encoding, Search]:
    """Return the encoding with the best held-out predictions, and its search.

    Args:
        entries: The observed entries.
        is_held_out: True for each entry that `run_search` does not fit.
        transform: The name of a transform, or "auto" to try the stabilising ones as well as "none".
        loss: "l2" or "l1".
        max_rank: The maximum number of atoms, including those of the offsets.
        run_search: Runs the search on the values in an encoding.
    """
    values, held_out = entries.values, entries.take(is_held_out)
    magnitude = compute_rms(values) or 1.0

    def evaluate_encoding(name: str, offsets: Offsets | None = None) -> _Candidate:
        encoding = Encoding.from_entries(entries, name, offsets)
        search = run_search(encoding)
        predictions = encoding.decode_values(search.predict_held_out(), held_out.indices)
        return _Candidate(encoding, search, (predictions - held_out.values) / magnitude)

    name = "none" if transform == "auto" else transform
    best = evaluate_encoding(name)
    transformed = entries.with_values(TRANSFORMS[name].apply(values))
    offsets = find_dominant_offsets(transformed.take(~is_held_out))
    if offsets and offsets.rank <= max_rank:
        candidate = evaluate_encoding(name, offsets)
        max_error = _OFFSET_ERROR_RATIO * compute_mean_magnitude(best.errors, loss)
        if compute_mean_magnitude(candidate.errors, loss) < max_error:
            best = candidate
    if transform != "auto" or not (is_in_domain("sqrt", values) and _is_heavy_tailed(values)):
        return best.encoding, best.search
    for name, max_z_score in _MAX_Z_SCORES.items():
        if not (is_in_domain(name, values) and _has_uneven_noise(best.search)):
            break
        candidate = evaluate_encoding(name)
        z_score = compute_excess_z_score(candidate.errors, best.errors, held_out.indices, loss)
        if z_score >= max_z_score:
            break
        best = candidate
    return best.encoding, best.search


def _is_heavy_tailed(values: Floats) -> bool:
    deviations = values - values.mean()
    squares = np.sort((deviations / (compute_rms(deviations) or 1.0)) ** 2)
    return bool(squares[len(squares) * 99 // 100 :].sum() > _MIN_TAIL_ENERGY * len(squares))


def _has_uneven_noise(search: Search) -> bool:
    """Return whether the larger half of the held-out predictions has clearly larger errors.

    Medians are compared, since one badly extrapolated fibre can dominate a mean.
    """
    predictions = search.predict_held_out()
    if len(predictions) < _MIN_SPREAD_SAMPLE or search.is_exact():
        return False
    errors = np.abs(predictions - search.held_out.values)[np.argsort(predictions)]
    lower, upper = np.array_split(errors, 2)
    return bool(np.median(upper) > _MIN_SPREAD_RATIO * np.median(lower))
