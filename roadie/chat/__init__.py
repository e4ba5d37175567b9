"""Chat platforms behind one interface. Nothing outside an adapter's package sees that platform's own types."""
