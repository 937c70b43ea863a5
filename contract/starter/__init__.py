"""What `kernelgate init` writes: a working project, or a draft contract for an existing kernel."""
