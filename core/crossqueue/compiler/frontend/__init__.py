"""From a kernel's Python source to IR. `translation.translate` is the way in."""
