"""HLO text in and out."""
