"""One image's boxes that score above the threshold and survive NMS within their class, the surest first."""

import cv2
import numpy as np
import torch

from oxherd_models.decode import Decoded


def apply_nms(decoded: Decoded, threshold: float, nms_iou: float) -> Decoded:
    # OpenCV's NMS is as fast as torchvision's, whose import alone doubles the time that a command takes to start.
    boxes, scores, classes = (field.numpy() for field in decoded)
    is_candidate, survives = scores > threshold, np.zeros(len(scores), bool)
    for members in (np.flatnonzero(is_candidate & (classes == index)) for index in np.unique(classes[is_candidate])):
        low, high = np.hsplit(boxes[members].astype(np.float64), 2)
        chosen = cv2.dnn.NMSBoxes(np.hstack([low, high - low]), scores[members], 0, nms_iou)  # type: ignore[arg-type]
        survives[members[chosen]] = True
    kept = np.flatnonzero(survives)
    surest_first = torch.from_numpy(kept[np.argsort(-scores[kept], kind="stable")])
    return Decoded(*(field[surest_first] for field in decoded))
