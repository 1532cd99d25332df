"""What a model predicts: classification and regression targets, and their scores."""
