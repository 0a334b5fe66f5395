"""What each compiler does to a partitioned module before it schedules it."""
