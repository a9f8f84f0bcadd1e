"""Reads a project folder. Nothing here touches a database."""
