"""Runs `trader-jax check` as an absl program, with the same flags."""

from trader_jax.cli.main import launch

if __name__ == "__main__":
    launch("check")
