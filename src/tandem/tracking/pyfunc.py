"""MLflow copies this script into each registered champion, and runs it to load one."""

from typing import Any

# Importing Tandem switches MLflow's telemetry off, so it comes first.
import tandem

# isort: split
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext
from mlflow.types.type_hints import TypeFromExample


class ChampionModel(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        self._champion = tandem.Champion(context.artifacts["champion"])

    def predict(self, context: Any, model_input: TypeFromExample, params: Any = None) -> Any:
        """Takes a row, a list of rows or a data frame, and returns a list of rows."""
        rows: Any = model_input
        if hasattr(rows, "to_dict"):
            rows = rows.to_dict("records")
        return self._champion.predict([rows] if isinstance(rows, dict) else rows)


set_model(ChampionModel())
