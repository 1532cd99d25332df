"""The backend that computes with PyTorch."""
