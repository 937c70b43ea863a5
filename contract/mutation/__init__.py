"""Plants bugs in a kernel's source automatically, to find those that its contract would miss."""
