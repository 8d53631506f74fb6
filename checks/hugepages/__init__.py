"""Huge pages."""
