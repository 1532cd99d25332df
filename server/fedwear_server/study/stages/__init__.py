"""The steps of a study, each a loop over one sum."""
