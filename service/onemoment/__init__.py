"""Decision contexts from one snapshot, and actions that commit only if their facts still hold."""
