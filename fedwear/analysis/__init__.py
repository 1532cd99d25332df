"""Tables from recordings: their signals, predictions, features and daily summaries.

Nothing here imports torch or pandas until it is needed, so that a bundle runs without them.
"""
