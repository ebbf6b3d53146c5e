"""Serving engines above the virtual GPU."""
