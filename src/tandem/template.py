"""Where the files are that `tandem init` copies into a workspace."""

from pathlib import Path


def template_folder() -> Path:
    """The top of the checkout, or the copy of its entries that the wheel ships."""
    package = Path(__file__).parent
    shipped = package / "_template"
    return shipped if shipped.is_dir() else package.parents[1]
