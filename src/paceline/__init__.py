"""Run calls to a rate-limited API at the fastest pace its quota allows, without being refused."""
