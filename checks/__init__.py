"""The checks, installed as `preflight.checks`. Each family has a folder."""
