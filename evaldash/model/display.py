"""How the API's results present themselves in a console or a notebook."""

from importlib import import_module
from typing import Any

# Reports and charts import the results, so the results can only import them by name, on first use.
# This is the one import that points up the layers, and no command executes it.
_PRESENTER_MODULE = "evaldash.notebook"


class Displayable:
    """The base class of the API's results. A dataclass must pass `repr=False` to inherit `__repr__`."""

    def __repr__(self) -> str:
        return str(import_module(_PRESENTER_MODULE).format_repr(self))

    def _repr_html_(self) -> str:
        """Return the result's report as HTML, which Jupyter displays."""
        return str(import_module(_PRESENTER_MODULE).render_report(self))

    @property
    def figures(self) -> dict[str, Any]:
        """The dashboard's charts of this result as Plotly figures, by name. Empty if it has none."""
        return dict(import_module(_PRESENTER_MODULE).build_figures(self))
