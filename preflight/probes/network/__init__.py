"""Interfaces, names, routes and the firewall."""
