"""What is kept on disk: work folders, saved models and checkpoints."""
