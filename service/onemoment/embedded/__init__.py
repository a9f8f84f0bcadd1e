"""A real PostgreSQL with pgvector, fetched once and run as a child process."""
