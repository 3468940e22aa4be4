"""What [yolo] and [region] share, and the deltas that Darknet trains them by."""
