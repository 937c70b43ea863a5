"""What a correct fp32 kernel may lose in each operation, as functions from Bounds to Bounds."""
