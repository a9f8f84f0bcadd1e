"""The store: its own tables, its installation and the calls into it."""
