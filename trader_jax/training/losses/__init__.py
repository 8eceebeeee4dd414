"""Regularized training objectives for classifiers: dropout, distillation and adversarial training."""
