"""Commands on image files."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import lwot

from ..errors import InputError
from ..files import atomic, check_writable, reading
from .options import app

NewImage = Annotated[Path, Option("--output", "-o", metavar="OUT.png", help="The image to write.")]


@app.command()
def recolour(
    image: Annotated[Path, Argument(metavar="IMAGE")],
    palette: Annotated[Path, Argument(metavar="PALETTE")],
    output: NewImage,
) -> None:
    """Give an image the colours of another."""
    kind = _kind_of(output, image, palette)
    (pixels, alpha), (colours, shown) = _read(image), _read(palette)
    _write(
        lwot.ot.transfer_colours(pixels, colours if shown.all() else colours[shown > 0][None]),
        alpha,
        output,
        kind,
    )


@app.command()
def blend(
    patch: Annotated[Path, Argument(metavar="PATCH")],
    image: Annotated[Path, Argument(metavar="IMAGE")],
    output: NewImage,
    mask: Annotated[
        Path | None,
        Option(metavar="MASK.png", help="White where the patch is wanted; by default where it is opaque."),
    ] = None,
    at: Annotated[tuple[int, int], Option(metavar="ROW COLUMN", help="Of the patch's top left corner.")] = (
        0,
        0,
    ),
) -> None:
    """Paste a patch into an image, with no seam."""
    kind = _kind_of(output, patch, image, *[mask] if mask else [])
    (pasted, shown), (pixels, alpha) = _read(patch), _read(image)
    wanted = shown if mask is None else _read(mask)[0].mean(2)
    _write(lwot.ot.blend(pasted, pixels, wanted > 127, at), alpha, output, kind)


def _kind_of(output: Path, *inputs: Path) -> str:
    kinds = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".tif": "TIFF", ".tiff": "TIFF"}
    if output.suffix.lower() not in kinds:
        raise InputError(f"cannot write {output}: expected a name that ends in {', '.join(kinds)}")
    check_writable(output, *inputs)
    return kinds[output.suffix.lower()]


def _read(path: Path) -> tuple[Any, Any]:
    """The colours, and the opacity."""
    import numpy as np
    from PIL import Image, ImageOps

    # Not EPS, which Pillow hands to Ghostscript.
    with (
        reading(path, "an image"),
        Image.open(path, formats=["PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF"]) as image,
    ):
        if image.mode[0] in "IF":
            raise InputError("expected 8 bits for each colour")
        pixels = np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))
    return pixels[..., :3], pixels[..., 3]


def _write(pixels: Any, alpha: Any, path: Path, kind: str) -> None:
    from PIL import Image

    image = Image.fromarray(pixels)
    if kind != "JPEG" and alpha.min() < 255:
        image.putalpha(Image.fromarray(alpha))
    with atomic(path) as temporary:
        image.save(temporary, kind, **{"JPEG": {"quality": 95}, "PNG": {"compress_level": 1}}.get(kind, {}))
    print(f"Wrote {path}")
