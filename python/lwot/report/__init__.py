"""Presents results, and computes nothing."""
