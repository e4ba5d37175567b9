"""Telegram, over the Bot API with long polling."""
