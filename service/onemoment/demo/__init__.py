"""`onemoment demo`: one story, told with and without onemoment, on the cards example."""
