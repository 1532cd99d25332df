"""From a subject's files to signals on one clock."""
