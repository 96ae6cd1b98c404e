"""Proving that a loop of plain Python will go round for ever: a tile kernel's spin, or a script's polling."""
