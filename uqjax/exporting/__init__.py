"""Models that run without uqjax: as StableHLO for JAX alone, or as ONNX."""
