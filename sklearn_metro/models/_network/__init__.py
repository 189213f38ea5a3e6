"""Training and running torch modules; only ``_skorch`` and ``_net`` import skorch."""
