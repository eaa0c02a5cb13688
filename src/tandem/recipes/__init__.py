"""Each folder here is one recipe, and exports it as `RECIPE`."""

import importlib
import pkgutil
from pathlib import Path

from tandem.errors import BadInput
from tandem.params import Params, ParamsFile, suggest
from tandem.recipes.interface import Recipe
from tandem.users import load_attribute


def find_recipe(name: object, root: Path) -> Recipe:
    """A built-in recipe by name, or the user's `module:attribute` from `root`/task."""
    built_in = [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]
    if name in built_in:
        recipe = importlib.import_module(f"{__name__}.{name}").RECIPE
    elif isinstance(name, str) and ":" in name:
        recipe = load_attribute(name, root, "recipe")
    else:
        raise BadInput(f"there is no recipe '{name}'. {suggest(str(name), built_in)}")
    if not isinstance(recipe, Recipe):
        raise BadInput(f"'{name}' is not a Recipe.")
    return recipe


def resolve(file: ParamsFile, root: Path) -> tuple[Recipe, Params]:
    """The recipe that a parameter file names, and its validated parameters."""
    if file.get("recipe") is None:
        raise BadInput(f"{file.name}: the key 'recipe' is missing. Add 'recipe: subgoals'.")
    try:
        recipe = find_recipe(file.get("recipe"), root)
    except BadInput as error:
        raise BadInput(f"{file.where(['recipe'])}: {error}") from None
    return recipe, file.validate(recipe.schema, recipe.retired)
