"""The terminal: a directory is a channel, and each `roadie chat` is a thread in it."""
