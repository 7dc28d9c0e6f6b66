"""What each compute route does, from a decoded request to its reply. Nothing here knows HTTP."""
