"""The parts of distillation from `--teacher` and `--unlabelled_data`. `repairs/teaching.py` puts them together."""
