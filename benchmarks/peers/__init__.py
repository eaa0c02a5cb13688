"""Tandem and its peers on the same work. Each module has one race; `race.py` times them."""
