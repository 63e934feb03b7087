"""Synthetic corruptions, baseline methods, and the trials that compare them."""
