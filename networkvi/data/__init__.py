"""Registration, checks and minibatches. Internal; use :class:`networkvi.NETWORKVI`."""
