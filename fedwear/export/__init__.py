"""From a run folder to a bundle."""

import fedwear_client.edge  # noqa: F401  It switches onnxruntime's telemetry off.
