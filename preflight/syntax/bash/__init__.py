"""Follows a bash script as far as its text allows. Nothing is run, and what cannot be known stays unknown."""
