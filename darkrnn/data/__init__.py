"""Private. From the files that users have to chunks."""
