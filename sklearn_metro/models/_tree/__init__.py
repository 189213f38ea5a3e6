"""The probabilistic label tree behind :class:`~sklearn_metro.models.LabelTreeModel`.

A *node* holds some labels, and shares them out among its children; the children of a
*leaf* are the labels themselves. A *level* is the nodes at one depth.
"""
