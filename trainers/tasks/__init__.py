"""UBP² and its baselines: their recipe, loop, updates and report."""
