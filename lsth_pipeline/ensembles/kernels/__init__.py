"""The samplers' compiled loops. Each module imports Numba, so callers defer its import."""
