"""The operators' web pages: static files that call the same routes as any other client."""
