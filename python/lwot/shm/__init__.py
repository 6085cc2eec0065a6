"""Structural health monitoring: from records to damage labels, and from one structure to another."""
