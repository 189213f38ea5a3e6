"""``AutoModel``: the families that it stacks, and how each of them reads X."""
