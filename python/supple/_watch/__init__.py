"""Watching Python code as it runs, to learn all that it reads and to stop it before any effect.

Nothing here imports PyTorch. `Rules` is how a framework says what its own objects mean.
"""
