"""Turns a project into functions in the store, and into plans for writing to sources."""
