"""A release across steps, machines and checkouts, on real servers and real git."""
