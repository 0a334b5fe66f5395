"""What a finished simulation shows: exposed transfers, memory over time, link use and more."""
