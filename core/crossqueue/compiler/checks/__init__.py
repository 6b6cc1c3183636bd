"""Making checks cheap: `elimination` proves what it can, and `versioning` frees loops."""
