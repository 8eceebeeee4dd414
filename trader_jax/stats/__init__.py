"""Classification metrics, confidence intervals and resampling."""
