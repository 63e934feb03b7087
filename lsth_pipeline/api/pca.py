"""Robust PCA of a table of samples × features."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from lsth_pipeline.api.components import PCAResult, ReferencePrior
from lsth_pipeline.api.lazy_types import DataFrame
from lsth_pipeline.api.references import (
    ReferenceConfig,
    get_cached_reference_prior,
    load_reference_prior,
    require_matching_options,
    require_same_columns,
)
from lsth_pipeline.api.tables import MIN_ROWS, load_features, open_table
from lsth_pipeline.cluster.connection import ClientLike, ClusterConfig
from lsth_pipeline.corruption.budget import compute_row_budget
from lsth_pipeline.errors import InputError
from lsth_pipeline.files.location import PathOrURL
from lsth_pipeline.files.read_options import build_read_options
from lsth_pipeline.files.tables.frames import read_frame
from lsth_pipeline.options import PCAOptions
from lsth_pipeline.pca.analysis import analyze_table, require_rank, resolve_epsilon
from lsth_pipeline.pca.reference import analyze_batch


def fit_pca(
    X: Any,
    n_components: int = PCAOptions.n_components,
    *,
    epsilon: float | Literal["auto"] = PCAOptions.epsilon,
    reference: Any = None,
    prior: ReferencePrior | PathOrURL | None = None,
    standardize: bool = PCAOptions.standardize,
    label_columns: str | Sequence[str] = (),
    workers: int | None = None,
    client: ClientLike | None = None,
    **read_options: Any,
) -> PCAResult:
    """Compute the principal components of a table of which at most ⌊εn⌋ rows are corrupted.

    Args:
        X: Samples × features: a NumPy array, a memory map, a DataFrame, a SciPy sparse array, an
            AnnData, a Dask or Zarr array, or the path or URL of a file. NaN marks a missing value.
            It is never modified, and never densified.
        n_components: The number of components.
        epsilon: The maximum fraction of corrupted rows, in [0, ½); "auto" is 0.1. A larger group
            counts as signal.
        reference: Trusted rows with the same columns, in any form that `X` may have. Rows are then
            flagged only if they vary more than those do. Its prior is estimated once, and cached.
        prior: Instead of `reference`: the output of `estimate(reference=...)`, or its store. Its
            `standardize` and `label_columns` apply.
        standardize: Whether to scale each column to variance 1. Columns are always centred.
        label_columns: The names of numeric columns that are not features. They are returned in
            `annotations`, as are all columns of text.
        workers: For a Dask or Zarr array, or to sample `reference`: the
            number of local worker processes to start.
        client: For a Dask or Zarr array, a Dask client, a scheduler's address or a cluster file.
            With neither argument, Dask's current default scheduler is used.
        **read_options: The options of `read_table`, for a file.

    Returns:
        The components, the scores, the flagged rows and the status.

    Raises:
        InputError: If `X` is unreadable, has too few rows or has an infinite value, if the
            reference has other columns, or if an option is invalid.
    """
    cluster, epsilon = ClusterConfig(workers, client), resolve_epsilon(epsilon)
    if reference is not None and prior is not None:
        raise InputError("`reference` and `prior` cannot both be given; pass one of them")
    prior = None if prior is None else load_reference_prior(prior)
    prior_labels = () if prior is None else prior.spec.label_columns
    observed = load_features(X, label_columns, read_options, prior_labels)
    n, p = observed.values.shape
    if n < MIN_ROWS:
        name = observed.source or "the table"
        raise InputError(f"{name} has too few rows: n_samples = {n}; expected at least {MIN_ROWS}")
    rank = require_rank(n_components, n, compute_row_budget(epsilon, n), p)
    with open_table(observed, cluster) as table:
        if reference is not None:
            trusted = load_features(reference, (), read_options, list(observed.annotations or ()))
            require_same_columns(observed, trusted.values.shape[1], trusted.feature_names)
            config = ReferenceConfig(n, rank, standardize)
            prior = get_cached_reference_prior(trusted, config, cluster)
        if prior is None:
            result = analyze_table(table, rank, epsilon, PCAResult, standardize=standardize)
        else:
            require_same_columns(observed, len(prior.whitening.mean), prior.spec.feature_names)
            require_matching_options(prior, rank, standardize)
            standardize = prior.spec.standardize
            result = analyze_batch(table, rank, epsilon, prior, PCAResult, standardize=standardize)
    return replace(
        result,
        source=observed.source,
        labels=observed.labels,
        feature_names=observed.feature_names,
        annotations=observed.annotations,
        read_options=read_options,
    )


def read_table(path: PathOrURL, **options: Any) -> DataFrame:
    """Read a table of samples × features into memory.

    To keep a sparse file sparse, or a Zarr or .npy file on disk, pass its path to `fit_pca`.

    Args:
        path: The path or URL of delimited text, a workbook, or a Parquet, Feather, .h5ad, .npy,
            .npz or Zarr file.
        **options: `header`, `comments`, `decimal`, `key`, `missing` or `fill_chunks`, which select
            one reading of an ambiguous file.

    Returns:
        The table, with any row labels as its index, and with NaN for each missing value.

    Raises:
        InputError: If the file is unreadable or ambiguous.
    """
    return read_frame(path, build_read_options(options))
