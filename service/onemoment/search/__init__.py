"""Vector and keyword search over a table, inside a context's snapshot."""
