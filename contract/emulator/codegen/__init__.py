"""Turns a flattened kernel into a list of steps, and each form of instruction into the machine code that they share."""
