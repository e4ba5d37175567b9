"""IRC. `Connection` is one nick on one network and knows nothing of Roadie; `platform` puts it behind the interface."""
