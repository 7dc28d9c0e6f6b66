"""Who may use the service, and whose each dataset is."""
