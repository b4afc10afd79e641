"""Gymnasium envs: batched for policy learning, and surveyed for world model repair."""
