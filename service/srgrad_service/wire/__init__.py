"""The JSON that crosses the wire, and how it is read and written. The routes are the contract."""
