"""A device: its recordings, local training, policy and ledger."""
