"""matplotlib's figures, in one style, and without a display."""

import colorsys
import io
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from m3mpi.errors import InputError
from m3mpi.io.files import replacing

matplotlib.rcParams.update(
    {
        "text.parse_math": False,  # a label with dollar signs is still a label
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "font.size": 9.5,
        "savefig.dpi": 130,
    }
)
BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#777777"


def new(
    width: float = 5.4, height: float = 3.5, panels: tuple[int, int] = (1, 1), **labels: Any
) -> tuple[Figure, Any]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(*panels, subplot_kw=labels)


def check_suffix(path: Path) -> str:
    kind = path.suffix.lower().lstrip(".")
    if kind not in ("png", "pdf", "svg", "jpg", "jpeg", "eps"):
        raise InputError(f"cannot draw {path}: its name should end in .png, .pdf or .svg")
    return kind


def save(figure: Figure, path: Path) -> None:
    content = io.BytesIO()
    figure.savefig(content, format=check_suffix(path))
    with replacing(path) as draft:
        draft.write_bytes(content.getvalue())


def shortened(text: str, most: int) -> str:
    """Shortens in the middle, since long names often differ only at their end."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most + most // 2 :]}"


def tint(number: int) -> tuple[float, float, float]:
    """A pale colour for a class. Steps of the golden angle keep any few classes' hues apart."""
    return colorsys.hls_to_rgb((0.58 + 0.382 * number) % 1, 0.86 - 0.07 * (number // 8 % 3), 0.75)
