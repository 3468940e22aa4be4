"""Private. What a network is for: its training data, its scores and its outputs."""
