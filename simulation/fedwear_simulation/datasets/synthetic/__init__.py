"""Invented people, so that everything runs without data and at any cohort size."""

from fedwear_simulation.datasets.synthetic.cohort import Synthetic

__all__ = ["Synthetic"]
