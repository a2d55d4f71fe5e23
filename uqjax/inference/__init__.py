"""What users do with a trained model: calibrate it, predict, evaluate and tune."""
