"""Candidate generators: the segments that a teacher compares."""
