"""16-bit and float images share one range, and a file's bands are used or named."""

import io
import tracemalloc

import cv2
import numpy as np
import pytest
import tifffile

from oxherd.config.dataset_options import DatasetConfig
from oxherd.data.dataset import Dataset
from oxherd.data.ingest.data_report import notices
from oxherd.errors import OxherdError
from oxherd_runtime.images.decoding import open_image
from oxherd_runtime.images.resizing import AREA
from tests.data.builders import Photo, decode_image, encode, prepared, problems, write_coco

GROUND, OBJECT = (40, 8), (20, 20)  # a row and a column


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def frame(ground, level, kind, seed=0, grain=0.0):
    values = np.full((48, 64), float(ground))
    values[10:30, 10:30] = level
    return (values + np.random.default_rng(seed).normal(0, grain, values.shape)).astype(kind)


def dataset_of(tmp_path, contents, **settings):
    items = [Photo(f"{n}.tif", [("cat", 10, 10, 30, 30)], content=content) for n, content in enumerate(contents)]
    return prepared(write_coco(tmp_path / "source", {"val": items}), **settings)


def greys(dataset, place):
    return [int(record.decode()[place][0]) for record in dataset.split("val")]


@pytest.mark.parametrize(
    ("ground", "levels", "kind"),
    [(29315, (29815, 29700), "u2"), (3500, (4000, 4200), "u2"), (-20, (-8, -5), "f4"), (-900, (-300, 50), ">i2")],
)
def test_the_same_ground_is_the_same_grey_in_every_frame_and_objects_stand_out(tmp_path, ground, levels, kind):
    dataset = dataset_of(tmp_path, [tiff(frame(ground, levels[n % 2], kind)) for n in range(6)])
    assert set(greys(dataset, GROUND)) == {0}
    assert max(greys(dataset, OBJECT)) == 255 and 140 < min(greys(dataset, OBJECT)) < 220
    assert f"{ground} is black and {max(levels)} is white" in notices(dataset)[0]


def test_hot_pixels_parts_without_data_and_one_faulty_frame_do_not_widen_the_range(tmp_path):
    frames = [frame(290, 300, "f4", seed, grain=0.05) for seed in range(8)]
    frames[0][5, 50], frames[1][:, 50:], frames[2][:, 50:], frames[3][:, 50:] = 900, -9999, np.nan, 0
    frames[4] += 5000
    dataset = dataset_of(tmp_path, map(tiff, frames))
    assert dataset.pixel_range == pytest.approx((290, 300), abs=0.2)
    assert problems(dataset)["flat_image"] == 1 and dataset.manifest.problems["flat_image"].examples[0].startswith(
        "val2017/4"
    )


def with_a_gap(values, marker):
    values[:, 50:] = marker
    return values


def naming_no_data(values, marker):
    return tiff(with_a_gap(values, marker), extratags=[("GDAL_NODATA", "s", 0, str(marker), True)])


GREY_16, COLOUR_16 = frame(3000, 3500, ">u2"), np.dstack([frame(3000, 3500, "u2")] * 3)


@pytest.mark.parametrize(
    ("content", "pixel_range"),
    [
        (naming_no_data(frame(3000, 3500, "u2"), 65535), (3000, 3500)),
        (naming_no_data(frame(290, 300, "f4"), -999), (290, 300)),
        (tiff(with_a_gap(frame(290, 300, "f4"), 3.4e38)), (290, 300)),
        (tiff(with_a_gap(frame(-20000, -19000, "i2"), -32768)), (-20000, -19000)),
        (tiff(GREY_16, photometric="miniswhite", byteorder=">"), (3000, 3500)),
        (b"P5 64 48 4095\n" + GREY_16.tobytes(), (3000, 3500)),
        (b"P6\n# a comment\n64 48\n65535\n" + COLOUR_16.astype(">u2").tobytes(), (3000, 3500)),
        (cv2.imencode(".jp2", COLOUR_16, [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000])[1].tobytes(), (3000, 3500)),
    ],
    ids=["named gap", "named float gap", "largest float", "signed", "white is zero", "PGM", "PPM", "JPEG 2000"],
)
def test_the_range_is_that_of_the_values_which_the_file_measures(tmp_path, content, pixel_range):
    dataset = dataset_of(tmp_path, [content])
    assert (dataset.pixel_range, greys(dataset, GROUND), greys(dataset, OBJECT)) == (pixel_range, [0], [255])


def test_the_setting_overrides_the_range_even_of_a_prepared_dataset(tmp_path):
    dataset = dataset_of(tmp_path, [tiff(frame(1000, 1500, "u2"))], pixel_range="0:2000")
    assert (greys(dataset, GROUND), greys(dataset, OBJECT)) == ([128], [192])
    assert greys(Dataset.open(dataset.location, DatasetConfig(pixel_range=(500, 2500))), GROUND) == [64]


def bands(count, depth=1):
    values = np.full((48, 64, count), (40, 90, 60, 30, 70)[:count], "u1")
    values[10:30, 10:30] = (220, 20, 20, 200, 70)[:count]
    return values if depth == 1 else values.astype("u2") * 257


@pytest.mark.parametrize(
    ("content", "left_out"),
    [
        (tiff(bands(4), photometric="rgb", extrasamples=["unspecified"]), "band 4 of 4"),
        (tiff(bands(4, 2), photometric="rgb", extrasamples=["unspecified"], compression="lzw"), "band 4 of 4"),
        (tiff(bands(4), photometric="rgb", extrasamples=["unassalpha"]), "band 4 of 4"),
        (tiff(bands(5, 2), photometric="minisblack", planarconfig="contig", byteorder=">"), "bands 4 to 5 of 5"),
        (tiff(bands(5).transpose(2, 0, 1), photometric="minisblack", planarconfig="separate"), "bands 4 to 5 of 5"),
    ],
    ids=["infrared", "deep infrared", "infrared marked as alpha", "five bands", "five planes"],
)
def test_the_first_three_bands_are_the_colours_and_the_others_are_named(tmp_path, content, left_out):
    dataset = dataset_of(tmp_path, [content])
    assert dataset.split("val")[0].decode()[GROUND].tolist() == [60, 90, 40]
    assert dataset.manifest.problems["bands_left_out"].examples == [f"val2017/0.tif: {left_out}"]


def test_further_pages_are_named_but_a_tiffs_own_previews_are_not(tmp_path):
    pages = tiff(bands(5).transpose(2, 0, 1), photometric="minisblack")
    with tifffile.TiffWriter(pyramid := io.BytesIO()) as writer:
        writer.write(bands(3))
        writer.write(bands(3)[::2, ::2], subfiletype=1)
    dataset = dataset_of(tmp_path, [pages, pyramid.getvalue()])
    assert dataset.manifest.problems["bands_left_out"].examples == ["val2017/0.tif: all but the first of 5 pages"]


@pytest.mark.parametrize("depth", [1, 2])
def test_a_band_that_is_marked_as_alpha_and_masks_the_picture_is_transparency(tmp_path, depth):
    values = bands(4, depth)
    values[..., 3] = np.where(values[..., 3] > 100 * 257 ** (depth - 1), np.iinfo(values.dtype).max, 0)
    dataset = dataset_of(tmp_path, [tiff(values, photometric="rgb", extrasamples=["unassalpha"])])
    pixels = dataset.split("val")[0].decode()
    assert (pixels[GROUND].tolist(), pixels[OBJECT].tolist()) == ([255] * 3, [20, 20, 220])
    assert problems(dataset)["transparent_image"] == 1


@pytest.mark.parametrize("cut", [6, 100, -2000])
def test_a_damaged_tiff_is_an_error(cut):
    with pytest.raises(OxherdError, match="damaged"):
        decode_image(tiff(bands(5, 2), photometric="minisblack", planarconfig="contig")[:cut])


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("pixel_range", [None, (0, 9000)])
def test_a_deep_image_takes_a_few_bytes_a_pixel_on_its_way_to_the_network(kind, pixel_range):
    content = encode(np.full((2000, 2000), 4000, np.uint16), kind)
    tracemalloc.start()
    shrunk = open_image(content).decode_shrunk(128, AREA, pixel_range)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert shrunk.pixels.shape == (128, 128, 3) and peak < 6 * 2000**2
