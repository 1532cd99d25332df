"""What computes a task's vectors from a subject's recordings."""
