"""How a kernel is called. Each kind is one adapter, listed in kinds.py."""
