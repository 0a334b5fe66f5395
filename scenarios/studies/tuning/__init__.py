"""The search for the compiler flags under which a step is fastest and still fits."""
