"""The widths of a prior's bounds, and how often clean matrices are rejected.

uv run python benchmarks/bounds.py
"""

import numpy as np

from lsth_pipeline.api.prior_config import PriorConfig
from lsth_pipeline.prior.calibration import calibrate_prior, compute_family_usage

FAMILIES = "tree_gram", "lumber_gram", "overlap", "quadratic", "iterate_moment"


def print_widths(n: int = 300, seed_count: int = 5, new_sample_count: int = 10_000) -> None:
    """Print each family's median width over its statistics, for the default prior of each seed."""
    sampler = PriorConfig(seed=seed_count).build_sampler(n)
    layout, new_rows = sampler.spec.layout, sampler.sample_rows(range(new_sample_count))
    print(f"| Seed | {' | '.join(f'`{family}`' for family in FAMILIES)} | New samples rejected |")
    print("|---" * (len(FAMILIES) + 2) + "|")
    for seed in range(seed_count):
        sampler = PriorConfig(seed=seed).build_sampler(n)
        prior = calibrate_prior(sampler.spec, sampler.sample_totals(range(4000)))
        widths = (prior.high - prior.low) / prior.std.clip(1e-12)
        cells = " | ".join(f"{np.median(widths[layout[family]]):.1f}" for family in FAMILIES)
        rejected = np.mean(compute_family_usage(prior, new_rows).max(axis=1) > 1)
        print(f"| {seed} | {cells} | {rejected:.2%} |", flush=True)


if __name__ == "__main__":
    print_widths()
