"""The program behind bench/run peers."""
