"""The global search: many local fits from drawn starts, for items whose start nobody gave."""
