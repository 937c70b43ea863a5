"""Launchers that run the user's own host code: a C++ function, or a PyTorch extension."""
