"""Spiked ensembles: a planted rank-one signal plus noise, and the signal distributions."""
