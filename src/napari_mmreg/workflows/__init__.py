"""Whole jobs, built from the packages below."""
