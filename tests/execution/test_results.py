from dataclasses import asdict

from hyperbole.engine.training.loop import LearningCurve
from hyperbole.execution.results import convert_learning_curve


def test_a_fit_stores_every_field_of_a_learning_curve_except_the_execution_mode():
    curve = LearningCurve([0.7, 0.5], [None, 0.2], 2, True, 3.0, 4.0, "captured")
    assert convert_learning_curve(curve).model_dump() | {"execution": "captured"} == asdict(curve)
