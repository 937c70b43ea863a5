"""Worker processes and time-outs. Nothing outside this package starts or stops a process."""
