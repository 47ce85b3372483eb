"""The program behind bench/compare-peers."""
