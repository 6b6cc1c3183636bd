"""What a kernel's author touches."""
