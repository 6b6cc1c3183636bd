"""Devices, queues, memory and the scheduler that orders them."""
