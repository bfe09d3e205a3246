"""Training with Lightning, on one device or many. Internal; use :meth:`networkvi.NETWORKVI.train`."""
