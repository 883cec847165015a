"""What control needs to remember: keys, versions, rollouts, modes and plant files."""
