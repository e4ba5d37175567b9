"""The proof that nothing is lost: see `scripts/chaos`."""
