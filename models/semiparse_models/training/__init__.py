"""Training: examples, the loss, checkpoints and the loop."""
