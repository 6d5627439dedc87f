"""The lean API and the engine under every interface."""
