"""Keeps a fleet of ovens under control through kills, outages and a full disk, then checks every answer."""
