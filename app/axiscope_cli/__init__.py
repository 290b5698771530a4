"""The `axiscope` command. No Python name here is public."""
