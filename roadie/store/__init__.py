"""Roadie's state, in one SQLite file."""
