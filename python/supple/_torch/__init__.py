"""Captures PyTorch graphs and hands them to the compiler. Importing this imports torch."""
