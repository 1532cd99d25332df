"""An empirical lower bound on epsilon, from canaries in one real training run."""
