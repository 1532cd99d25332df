"""Opening, planning, running and reporting a run, wherever its devices are."""
