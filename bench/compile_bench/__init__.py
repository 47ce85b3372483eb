"""The program behind bench/run compile."""
