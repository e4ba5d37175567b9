"""Coding agents behind one interface. Nothing outside a backend's package sees that agent's own protocol."""
