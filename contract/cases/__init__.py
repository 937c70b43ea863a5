"""The shapes and the inputs that the checks try."""
