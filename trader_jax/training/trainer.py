from trader_jax.training.task_training import TaskTraining as Trainer  # noqa: F401  # TEMP
