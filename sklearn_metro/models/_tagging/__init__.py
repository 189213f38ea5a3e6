"""Train a model's token scores together with the transitions between tags."""
