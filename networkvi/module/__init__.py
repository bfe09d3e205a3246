"""The VAE: encoders, mixing, decoders and loss. Internal; use :class:`networkvi.NETWORKVI`."""
