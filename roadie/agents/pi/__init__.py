"""Pi. Many sessions share one host process, which runs `relay.ts` as its only extension."""
