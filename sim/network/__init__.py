"""Links, and the bytes that each collective puts on them."""
