"""The views. Each is imported when it is first shown, so that the first screen comes quickly."""

#: In the order of their keys. Each has a module of its name in lower case, with a class such as `StepView`.
TITLES = ("Step", "Timeline", "Memory", "Kernel", "Values", "Profile", "Findings", "Compile")
#: With `--against`.
COMPARING_TITLES = (*TITLES, "Diff")
