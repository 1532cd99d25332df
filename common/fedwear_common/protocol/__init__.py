"""Instructions, messages, identities and secure aggregation. Nothing here imports torch."""
