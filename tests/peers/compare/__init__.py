"""Lazuli beside its peers: the same work, each on a fresh simulator. Start it with tests/peers/run."""
