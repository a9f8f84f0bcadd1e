"""The shapes of requests, replies and tools, shared by HTTP and MCP. Nothing here does I/O."""
