"""NAIS, ranked on logits."""

from recbole.model import general_recommender as general

from hyperbole.recbole_adapter.model_overrides._logits import LogitScoresMixin


class NAIS(LogitScoresMixin, general.NAIS):
    pass
