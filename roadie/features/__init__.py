"""Features, one package or module each. Like a plugin, each has a `register(roadie)` and works through the seams."""
