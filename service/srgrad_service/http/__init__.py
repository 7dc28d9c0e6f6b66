"""The routes, and what stands between them and the operations: authentication, queues and errors."""
