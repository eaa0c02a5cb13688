"""Each champion is a version in MLflow's model registry. The alias `champion` is on today's."""

import json
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from mlflow.exceptions import MlflowException

from tandem.exports.champion import pack
from tandem.tracking.store import Store
from tandem.workspace.archive import Archive
from tandem.workspace.layout import EXAMPLE

ALIAS = "champion"
MODEL = "model"  # its folder among the run's artifacts


def find_version(store: Store, run: str) -> str | None:
    condition = f"name = '{store.workspace.slug}' AND run_id = '{run}'"
    return min(
        (str(x.version) for x in store.client.search_model_versions(condition)),
        key=int,
        default=None,
    )


def register(
    store: Store,
    run: str,
    archive: Archive,
    number: int,
    score: float | None,
    fill: Callable[[Path], None],
) -> str:
    """Returns the version. `fill` writes an outcome whose champion is that of round `number`."""
    import mlflow.pyfunc

    client, name = store.client, store.workspace.slug
    with tempfile.TemporaryDirectory() as scratch:
        outcome, folder, model = (Path(scratch, part) for part in ("outcome", "champion", MODEL))
        fill(outcome)
        folder.mkdir()
        about = {"round": number, "score": score}
        pack(archive, outcome, about, folder)
        example = json.loads(archive.text(EXAMPLE) or "{}")
        mlflow.pyfunc.save_model(
            model,
            python_model=str(Path(__file__).with_name("pyfunc.py")),  # a script, so not a pickle
            artifacts={"champion": str(folder)},
            pip_requirements=[f"tandem-rl=={version('tandem-rl')}"],
            input_example=[example] if example else None,
            signature=False,  # to infer one, MLflow would load the models
        )
        _sign(model / "MLmodel")
        store.files(run).log_artifacts(str(model), MODEL)

    if found := find_version(store, run):
        return found
    try:
        client.create_registered_model(name, description="Tandem's champions, oldest first.")
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    tags = {key: str(value) for key, value in about.items()}
    source = f"{client.get_run(run).info.artifact_uri}/{MODEL}"
    made = str(client.create_model_version(name, source, run, tags).version)
    client.update_model_version(name, made, _how_to_load(name, made))
    return made


def _sign(file: Path) -> None:
    """Rows in and rows out, as for the type hint `list[dict[str, Any]]`.

    Only under such a signature does MLflow hand nested rows on as they are.
    """
    from mlflow.models import Model, ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, Map, Schema

    rows = Schema([ColSpec(Map(AnyType()))])
    signed = {
        "signature": ModelSignature(rows, rows).to_dict(),
        "is_signature_from_type_hint": True,
    }
    Model.from_dict(Model.load(file).to_dict() | signed).save(file)


def _how_to_load(name: str, number: str) -> str:
    return (
        "With `MLFLOW_TRACKING_URI` set to this store:\n\n```python\n"
        "import tandem  # first, since it switches MLflow's telemetry off\nimport mlflow\n\n"
        f'model = mlflow.pyfunc.load_model("models:/{name}/{number}")\n'
        "print(model.predict(model.input_example))\n```"
    )


def crown(store: Store, version: str) -> None:
    store.client.set_registered_model_alias(store.workspace.slug, ALIAS, version)


def is_marked(store: Store, run: str) -> bool:
    """Whether the run's version has an alias, or a description or tag that someone gave it."""
    if (number := find_version(store, run)) is None:
        return False
    found = store.client.get_model_version(store.workspace.slug, number)
    is_described = (found.description or "") not in ("", _how_to_load(found.name, number))
    return bool(found.aliases or is_described or found.tags.keys() - {"round", "score"})


def unregister(store: Store, run: str) -> None:
    if found := find_version(store, run):
        store.client.delete_model_version(store.workspace.slug, found)
