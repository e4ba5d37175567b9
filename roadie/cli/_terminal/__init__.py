"""The client's side of `roadie chat`."""
