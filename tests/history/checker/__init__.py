"""Judges a recorded run against the six promises. Imports nothing but the standard library."""
