"""Backing up, restoring, recovering and moving the store."""
