"""`--changed` and `--watch`: keeps results, and takes them again while nothing that they depend on has changed."""
