"""Composes the core with capture and the background workers."""
