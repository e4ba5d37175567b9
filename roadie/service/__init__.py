"""The process: settings, wiring, the control socket and signals. Only this package names platforms and backends."""
