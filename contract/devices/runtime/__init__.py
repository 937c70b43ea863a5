"""What a user's host code gets in place of the CUDA runtime, or in front of it.

The C++ files are linked into the user's library. They hold no state, and pass each request on to requests.py.
"""
