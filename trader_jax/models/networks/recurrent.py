"""Whether a model's recurrent layers are open: able to take noise on their states, and to answer at every step."""

from trader_jax.models.networks.rnn import Network
from trader_jax.models.networks.table import TableModel


def recurrent_layers(model: TableModel) -> Network | None:
    """The layers and head of a model that is nothing else. They see a text's vectors, and never its ids."""
    layers = getattr(model, "network", None)
    return layers if isinstance(layers, Network) else None
