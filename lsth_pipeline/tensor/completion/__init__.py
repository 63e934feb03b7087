"""Noisy tensor completion (Theorem 1.1): the paper's SDPs, the atom search and fit validation."""
