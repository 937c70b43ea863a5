"""Shrinks a failure to its smallest shape, and saves it in a file that runs anywhere."""
