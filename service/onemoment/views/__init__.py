"""Aggregates that are kept up to date by their changes, and are exact at any snapshot."""
