"""The line of waiters, and the life of one call."""
