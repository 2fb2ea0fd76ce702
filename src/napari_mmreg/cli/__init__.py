"""The mmreg command."""
