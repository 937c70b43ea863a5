"""The checks. Each lists its cases for a kernel and examines one case at a time; see table.py."""
