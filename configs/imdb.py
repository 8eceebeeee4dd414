"""The TRADER paper's IMDB setting: a 128-unit LSTM on GloVe. The variant is the cell.

trader-jax repair --config=configs/imdb.py:gru --data=hf:stanfordnlp/imdb --vectors=glove.6B.50d.txt --workdir=runs/imdb
"""

from trader_jax.config import RepairConfig


def get_config(variant: str) -> RepairConfig:
    return RepairConfig(cell=variant or "lstm", hidden=128, method="trader")
