"""What the probes of building.py do. Only their children import it."""
