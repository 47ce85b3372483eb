"""The program behind bench/run training."""
