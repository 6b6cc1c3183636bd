"""Python runs this at start-up in each process on the rig, subprocesses included."""

from hip_rig import taps

taps.install()
