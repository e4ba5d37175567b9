"""Discord, API version 10."""
