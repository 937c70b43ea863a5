"""What a piece of work has read, and whether any of that has changed since."""
