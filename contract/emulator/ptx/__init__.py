"""PTX text to a flat list of instructions, and the analyses on that list."""
