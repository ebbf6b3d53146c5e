"""Programs that keep much in the host's memory, and DeepSpeed, which is the usual way to."""
