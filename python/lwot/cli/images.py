"""Commands on image files."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import lwot

from ..errors import InputError
from ..files import reading
from ..outputs import Kind, check_output, new_output
from .options import Force, app

NewImage = Annotated[Path, Option("--output", "-o", metavar="OUT.png", help="The image to write.")]
Corner = Annotated[tuple[int, int], Option(metavar="ROW COLUMN", help="Of the patch's top left corner.")]

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".tif": "TIFF", ".tiff": "TIFF"}
_SAVE_OPTIONS: dict[str, dict] = {"PNG": {"compress_level": 1}, "JPEG": {"quality": 95}, "TIFF": {}}
_MAKER = "lwot images"  # in Exif's field for the software, where an editor puts its own name


def _is_earlier_image(path: Path) -> bool:
    from PIL import ExifTags, Image

    with Image.open(path, formats=list(_SAVE_OPTIONS)) as image:
        return image.getexif().get(ExifTags.Base.Software) == _MAKER


IMAGE = Kind("an image", tuple(_FORMATS), _is_earlier_image, needs_suffix=True)


@app.command()
def recolour(
    image: Annotated[Path, Argument(metavar="IMAGE")],
    palette: Annotated[Path, Argument(metavar="PALETTE")],
    output: NewImage,
    force: Force = False,
) -> None:
    """Give an image the colours of another."""
    check_output(output, IMAGE, image, palette, force=force)
    pixels, opacity = _read(image)
    colours, palette_opacity = _read(palette)
    if not palette_opacity.all():
        colours = colours[palette_opacity > 0][None]
    _write(lwot.ot.transfer_colours(pixels, colours), opacity, output, force)


@app.command()
def blend(
    patch: Annotated[Path, Argument(metavar="PATCH")],
    image: Annotated[Path, Argument(metavar="IMAGE")],
    output: NewImage,
    mask: Annotated[
        Path | None,
        Option(metavar="MASK.png", help="White where the patch is wanted; by default where it is opaque."),
    ] = None,
    at: Corner = (0, 0),
    force: Force = False,
) -> None:
    """Paste a patch into an image, with no seam."""
    check_output(output, IMAGE, patch, image, mask or patch, force=force)
    pasted, patch_opacity = _read(patch)
    pixels, opacity = _read(image)
    wanted = patch_opacity if mask is None else _read(mask)[0].mean(2)
    _write(lwot.ot.blend(pasted, pixels, wanted > 127, at), opacity, output, force)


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


def _write(pixels: Any, opacity: Any, path: Path, force: bool) -> None:
    from PIL import ExifTags, Image

    file_format = _FORMATS[path.suffix.lower()]
    image = Image.fromarray(pixels)
    if file_format != "JPEG" and opacity.min() < 255:
        image.putalpha(Image.fromarray(opacity))
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = _MAKER
    with new_output(path, IMAGE, force) as temporary:
        image.save(temporary, file_format, exif=exif, **_SAVE_OPTIONS[file_format])
    print(f"Wrote {path}")
