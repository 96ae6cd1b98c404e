"""Finding faults, and saying what they are in the user's terms."""
