"""Run directories: their fingerprints, checkpoints, labels and records."""
