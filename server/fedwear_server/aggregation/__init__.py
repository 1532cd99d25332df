"""How the server gets the sum of a cohort's vectors."""
