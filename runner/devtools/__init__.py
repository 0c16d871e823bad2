"""What app developers work with: local runs, backtests and the workbench."""
