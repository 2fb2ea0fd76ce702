"""Workspace files and autosaves."""
