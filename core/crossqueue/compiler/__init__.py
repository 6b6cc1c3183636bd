"""Python source to a typed, structured IR, and from there to a target's code."""
