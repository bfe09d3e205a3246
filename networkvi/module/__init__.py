"""The VAE: encoders, mixing, decoders and loss. Internal; use :class:`networkvi.NETWORKVI`."""

from networkvi.module._architecture import Architecture
from networkvi.module._bridge import Bridge
from networkvi.module._encoder import Encoder
from networkvi.module._pulled import PulledBack
from networkvi.module._vae import NetworkVAE
