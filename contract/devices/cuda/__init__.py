"""The cuda backend. Importing any module here imports CuPy."""
