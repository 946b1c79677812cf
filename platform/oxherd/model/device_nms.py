"""The threshold and NMS on a GPU, so that only the final boxes travel to the host."""

import numpy as np
import torch

from oxherd_models.decode import Decoded
from oxherd_runtime.nms import Candidates


def suppress_on_device(
    decoded: Decoded, threshold: float, nms_iou: float, across_classes: bool = False
) -> list[Candidates]:
    """From a batch on the device to each image's final boxes on the host, the surest first."""
    from torchvision.ops import batched_nms  # slow to import, and a CPU does without it

    scores, order = decoded.scores.nan_to_num(0).sort(dim=1, descending=True, stable=True)
    classes, boxes = decoded.classes.gather(1, order), decoded.boxes.take_along_dim(order[..., None], 1)
    rows = torch.cat([boxes, scores[..., None], classes[..., None]], 2)  # [batch, cells, 6]
    # torchvision keeps classes apart by shifting their boxes. That needs positive coordinates, and float64's digits.
    shifted, wide_scores = boxes.double() - boxes.nan_to_num(0, 0, 0).min(), scores.double()
    groups = torch.zeros_like(classes) if across_classes else classes
    kept = [
        rows[image][batched_nms(shifted[image, :count], wide_scores[image, :count], groups[image, :count], nms_iou)]
        for image, count in enumerate((scores > threshold).sum(1).tolist())
    ]
    on_host = (image.numpy() for image in torch.cat(kept).cpu().split([len(image) for image in kept]))
    return [Candidates(image[:, :4], image[:, 4].copy(), image[:, 5].astype(np.int64)) for image in on_host]
