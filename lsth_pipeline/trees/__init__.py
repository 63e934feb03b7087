"""Rooted trees, lumber and forests (Definitions 3.8 to 3.10), and their evaluation."""
