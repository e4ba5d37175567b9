"""Who may do what, and where. These are decisions on plain data; only `channel_file` reads anything."""
