"""What a process keeps between calls: columns, programs, static columns, fused code and threads."""
