"""An eval as a pytest module: one test for each item."""

import pytest

CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Kenya": "Nairobi", "Peru": "Lima"}


def ask_model(country):
    """Replace this with a call to your system."""
    return f"The capital is {CAPITALS[country]}."


@pytest.mark.parametrize("country", CAPITALS)
def test_capital(country):
    assert CAPITALS[country] in ask_model(country)
