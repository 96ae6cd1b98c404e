"""`kprof diff`: what changed between two runs, why, and whether that is within the budgets."""
