"""Support for long-running jobs: devices, sharding, progress reports, checkpoints and atomic file writes."""
