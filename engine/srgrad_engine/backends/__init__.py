"""What runs programs over rows. The layers above know each back end by the protocol in `base` alone."""
