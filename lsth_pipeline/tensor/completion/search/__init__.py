"""The atom search: tensor completion by variational Bayes, which scales beyond the SDPs.

selection     runs several searches, selects one by held-out error and may add a committee
growth        one search, which adds and prunes atoms
signs         an escape from the local optima that missing fibres create
uncertainty   the error to expect in missing fibres
spectral      initial directions for new atoms
sweeps        one variational update of every mode
regression    the exact update of one mode
pooled        an approximate update of one mode, for high ranks
slices        the entries grouped by slice
dense         their sufficient statistics as matrix products
posterior     the state of a fit
moments       the packed layout of that state
"""
