"""Benchmarks: real Roadie and Pi between the fake chat services and the scripted model."""
