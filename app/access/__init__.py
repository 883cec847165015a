"""Keys, roles and console sessions."""
