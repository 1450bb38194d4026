"""LightGCN with a faster adjacency matrix."""

from recbole.model import general_recommender as general

from hyperbole.recbole_adapter.model_overrides._graph import SparseGraphMixin


class LightGCN(SparseGraphMixin, general.LightGCN):
    pass
