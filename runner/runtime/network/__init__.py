"""Carries a run's connections: the relay on the guest's side, and the transport on the world's."""
