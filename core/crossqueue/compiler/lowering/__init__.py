"""From the IR's high level to its low one. `statements.lower` is the way in."""
