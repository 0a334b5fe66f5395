"""Orders that know no chip: for memory, and for overlap."""
