"""Pi. Many sessions share one host process, which runs `relay/` as its only extension."""
