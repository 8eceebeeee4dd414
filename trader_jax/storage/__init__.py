"""What is kept on disk: each job's folder (`--workdir`), saved models and checkpoints."""
