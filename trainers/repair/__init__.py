"""RENEW: its recipe, loop and report."""
