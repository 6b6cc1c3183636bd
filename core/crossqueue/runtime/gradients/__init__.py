"""The tape: commands are noted as they run, and then undone from the last to the first."""
