"""Whether a model's recurrent layers are open: able to take noise on their states, and to answer at every step."""

from trader_jax.models.networks.rnn import recurrent_layers as recurrent_layers  # TEMP
