"""Classification and regression on sequences of numbers."""
