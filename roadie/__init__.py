"""A bridge between team chat and coding agents. This module imports nothing, so that subcommands start quickly."""

__version__ = "0.1.0"
