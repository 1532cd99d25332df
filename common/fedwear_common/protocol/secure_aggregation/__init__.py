"""The double-masking secure sum (Bonawitz et al., CCS 2017)."""
