"""PostgreSQL as a source: its dialect, its slot and publication, and the pgoutput reader."""
