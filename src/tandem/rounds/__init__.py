"""Rounds: the stages, the gate, the workspace that keeps them and their tracking."""
