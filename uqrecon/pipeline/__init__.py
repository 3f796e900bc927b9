"""What a config's `run` is: train, calibrate, reconstruct, evaluate or simulate."""
