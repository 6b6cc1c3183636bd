"""The conformance suite, which every backend passes.

Run it with `python -m pytest --pyargs crossqueue.testing --device NAME`.
"""
