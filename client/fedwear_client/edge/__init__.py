"""Prediction where the sensor is. Nothing that reads a bundle imports torch or Flower."""

import os

# onnxruntime's official builds report to Microsoft unless this is set before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
