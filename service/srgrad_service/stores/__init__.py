"""Where things are kept: metadata in Redis or SQLite, and columns in files."""
