"""`kernelgate bench`: times forms of a kernel against each other, once they are known to be right."""
