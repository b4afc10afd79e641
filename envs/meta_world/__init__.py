"""Meta-World's tasks, their label budgets and their renderer."""
