"""Deep images, of 16 bits or floats, and the one range of their values that becomes 0 to 255."""

from collections.abc import Sequence

import cv2
import numpy as np

Range = tuple[float, float]

FULL_SCALES = (1, 255, 1023, 4095, 16383, 65535)
# Maps mark their empty parts with -9999, or with a number at an end of what the type holds.
NO_DATA_BELOW, NO_DATA_ABOVE = -9998, 1e30
NO_DATA_IN_16_BITS = (-32768, -32767, -9999)  # the numbers between these are a third of the type's, and are in use
OUTLIER_SPANS = 3
"""A frame whose values reach this many usual spans beyond the others', as in a sensor's fault, sets no range."""
VALUES_IN_A_BLOCK = 2**18  # converted at a time, so that no float copy of a whole image is made


def to_8_bits(values: np.ndarray, pixel_range: Range | None) -> np.ndarray:
    """Without a range, the image is scaled by its own bit depth."""
    if values.dtype == np.uint8:
        return values
    low, high = pixel_range or _range_of_bit_depth(values)
    pixels, rows = np.empty(values.shape, np.uint8), max(VALUES_IN_A_BLOCK // values[0].size, 1)
    precision = np.promote_types(values.dtype, np.float32)
    for top in range(0, len(values), rows):
        with np.errstate(over="ignore"):
            block = (values[top : top + rows].astype(precision) - low) * (256 / (high - low))
        pixels[top : top + rows] = np.fmin(np.fmax(block, 0), 255)  # unlike clip, fmax also turns NaN into 0
    return pixels


def span_of(values: np.ndarray, no_data: float | None = None) -> Range:
    """The lowest and highest value, without single hot or dead pixels, and without the parts that hold no data."""
    with np.errstate(over="ignore"):
        filled = values.astype(np.float32)
    if values.dtype == np.int16:
        has_data = np.isin(values, NO_DATA_IN_16_BITS, invert=True)
    else:
        has_data = (filled > NO_DATA_BELOW) & (filled < NO_DATA_ABOVE)
    if no_data is not None:
        has_data &= values != no_data
    if np.count_nonzero(filled) > filled.size / 2:  # then zeros are a border, and not the background
        has_data &= filled != 0
    if not has_data.any():
        return 0.0, 0.0
    filled[~has_data] = filled.mean(where=has_data, dtype=np.float64)
    smooth = cv2.medianBlur(filled, 3)
    return float(smooth.min()), float(smooth.max())


def common_range(spans: Sequence[Range]) -> Range:
    """For images of these spans. Those that use most of a usual scale keep it, so that photos keep their colours."""
    lows, highs = np.transpose(spans)
    usual_low, usual_high = np.quantile(lows, 0.25, method="lower"), np.quantile(highs, 0.75, method="higher")
    reach = OUTLIER_SPANS * (usual_high - usual_low)
    low, high = float(lows[lows >= usual_low - reach].min()), float(highs[highs <= usual_high + reach].max())
    for scale in FULL_SCALES:
        overshoot = scale / 20  # as resampling leaves
        if low >= -overshoot and high <= scale + overshoot and high - low > scale / 2:
            return 0.0, float(scale)
    return low, high if high > low else low + 1


def _range_of_bit_depth(values: np.ndarray) -> Range:
    """Cameras put 10, 12 or 14 bits in a 16-bit file, which would be nearly black if divided by 256."""
    finite = values if values.dtype == np.uint16 else np.nan_to_num(values.astype(np.float32), copy=False)
    peak = float(cv2.medianBlur(finite, 3).max())  # one hot pixel would otherwise darken the whole frame
    if values.dtype.kind == "f" and peak < 2:  # from 0 to 1, rounded to the nearest level
        return -0.5 / 255, 255.5 / 255
    return 0, next((2**bits for bits in (8, 10, 12, 14, 16) if peak < 2**bits), 2**32)
