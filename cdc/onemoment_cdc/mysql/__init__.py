"""MySQL as a source: its catalog, copy and barriers. Debezium reads its changes."""
