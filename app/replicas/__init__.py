"""Several services as one. Valkey holds the quick copy of what they share; the database stands in when it fails."""
