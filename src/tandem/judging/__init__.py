"""Judges of two answers to a prompt, alone and in panels (arXiv 2408.08688)."""
