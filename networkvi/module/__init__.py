"""The VAE: encoders, mixing, decoders and loss. Internal; use :class:`networkvi.NETWORKVI`."""

from networkvi.module._architecture import Architecture, Covariates
from networkvi.module._depth_free import depth_free
from networkvi.module._encoder import Encoder, Inputs, link_strength
from networkvi.module._minibatch import Measured, Minibatch
from networkvi.module._scaler import Scaler
from networkvi.module._tile import Tile, Tiled
from networkvi.module._vae import NetworkVAE
