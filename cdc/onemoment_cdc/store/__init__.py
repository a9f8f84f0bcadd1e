"""Capture's side of the store: mirrors, their records, the lease and the statements that apply changes."""
