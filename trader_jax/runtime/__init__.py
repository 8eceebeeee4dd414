"""Devices, progress, checkpoints and safe writing, which all long work needs."""
