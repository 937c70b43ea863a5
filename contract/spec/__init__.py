"""From contract.yaml to typed records."""
