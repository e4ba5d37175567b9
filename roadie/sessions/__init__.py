"""The middle: stored messages become an agent's turns. It names no platform, no agent and no feature."""
