"""The threshold and NMS on a GPU, so that only the final boxes travel to the host."""

import torch

from oxherd_models.decode import Decoded


def suppress_on_device(decoded: Decoded, threshold: float, nms_iou: float) -> list[Decoded]:
    """From a batch on the device to each image's final boxes on the host, the surest first."""
    from torchvision.ops import batched_nms  # slow to import, and a CPU does without it

    scores, order = decoded.scores.nan_to_num(0).sort(dim=1, descending=True, stable=True)
    classes, boxes = decoded.classes.gather(1, order), decoded.boxes.take_along_dim(order[..., None], 1)
    rows = torch.cat([boxes, scores[..., None], classes[..., None]], 2)  # [batch, cells, 6]
    # torchvision keeps classes apart by shifting their boxes. That needs positive coordinates, and float64's digits.
    shifted, wide_scores = boxes.double() - boxes.nan_to_num(0, 0, 0).min(), scores.double()
    kept = [
        rows[image][batched_nms(shifted[image, :count], wide_scores[image, :count], classes[image, :count], nms_iou)]
        for image, count in enumerate((scores > threshold).sum(1).tolist())
    ]
    on_host = torch.cat(kept).cpu().split([len(image) for image in kept])
    return [Decoded(image[:, :4], image[:, 4].contiguous(), image[:, 5].long()) for image in on_host]
