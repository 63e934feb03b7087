"""The public functions: they join the mathematics to files, stores and clusters."""
