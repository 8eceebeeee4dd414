"""The TRADER paper's experiment. Without a variant: all 135 settings, on the published splits.

`small` runs the 27 settings of the three small data sets at 64 units, with the search and 500 steps a phase.
`cpu` runs their 81 settings on a short schedule, with the authors' one θ and ε.
`reviews` does the same for IMDB and Yelp at 64 units, and needs --glove.
`folds` cross-validates `auto` on the three small data sets at 64 units:

python launch/grid.py --config=configs/grid.py:folds --data_root=$TRADER_DATA --workdir=runs/grid

The scores of `small` are in docs/papers.md.
"""

import dataclasses

from trader_jax.config import GridConfig


def get_config(variant: str) -> GridConfig:
    folds = GridConfig(
        datasets=("AppReviews", "JIRA", "StackOverflow"),
        sizes=(64,),
        methods=("auto", "regularized"),
        diagnose=False,
        folds=5,
        seed=100,
    )
    small = GridConfig(
        datasets=folds.datasets,
        sizes=(64,),
        methods=("rs", "trader", "trader_literal", "random_dims"),
        diagnose=False,
        pick_on_test=True,
        steps=500,
        regulation_steps=500,
    )
    cpu = GridConfig(
        datasets=folds.datasets,
        methods=("rs", "trader"),
        diagnose=False,
        steps=150,
        regulation_steps=150,
        learning_rate=0.005,
        theta="10%",
        epsilon=0.1,
    )
    reviews = dataclasses.replace(
        cpu,
        datasets=("IMDB", "Yelp"),
        embeddings=("glove", "adv"),
        sizes=(64,),
        steps=1500,
        regulation_steps=500,
        learning_rate=0.003,
    )
    return {"": GridConfig(), "small": small, "cpu": cpu, "reviews": reviews, "folds": folds}[variant]
