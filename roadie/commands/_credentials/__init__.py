"""The parts of the `credentials` command."""
