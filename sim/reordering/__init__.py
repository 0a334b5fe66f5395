"""Joins the search for an order to the cost model and the engine, and bounds what it can find."""
