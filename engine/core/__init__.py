"""The vocabulary that every layer of the engine shares."""
