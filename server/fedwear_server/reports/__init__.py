"""What users look at: the terminal, the report and the budget tables."""
