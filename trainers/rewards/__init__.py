"""Reward learning from a logged data set and labels, with no simulator."""
