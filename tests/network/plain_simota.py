"""SimOTA and the loss for one image, step by step, with no thought for speed."""

import math

import torch
from torch.nn import functional as F


def cell_list(height, width):
    return [(x, y, s) for s in (8, 16, 32) for y in range(height // s) for x in range(width // s)]


def predicted_box(raw, cell):
    x, y, stride = cell
    cx, cy, w, h = (x + raw[0]) * stride, (y + raw[1]) * stride, math.exp(raw[2]) * stride, math.exp(raw[3]) * stride
    return cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2


def overlap(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def sigmoid(z):
    return 1 / (1 + math.exp(-z))


def class_cost(raw, label):
    scores = [math.sqrt(sigmoid(z) * sigmoid(raw[4])) for z in raw[5:]]
    return -sum(math.log(p if index == label else 1 - p) for index, p in enumerate(scores))


def plain_assign(raw, boxes, labels, cells, settings):
    """raw: a list of [tx, ty, tw, th, objectness, classes...] for each cell."""
    centres = [((x + 0.5) * s, (y + 0.5) * s, s * settings.center_radius) for x, y, s in cells]
    in_box, near = [], []
    for x1, y1, x2, y2 in boxes:
        cx, cy = (x1 + x2) / 2, (y1 + y2) / 2
        in_box.append({i for i, (x, y, _) in enumerate(centres) if x1 < x < x2 and y1 < y < y2})
        near.append({i for i, (x, y, reach) in enumerate(centres) if abs(x - cx) < reach and abs(y - cy) < reach})

    if settings.rule == "center":
        candidates, eligible = set().union(*near), near
    else:
        candidates = set().union(*near, *in_box)
        eligible = [inside & close if inside else close for inside, close in zip(in_box, near, strict=True)]

    costs, takers = [], {}
    for index, (box, label) in enumerate(zip(boxes, labels, strict=True)):
        ious = {i: overlap(box, predicted_box(raw[i], cells[i])) for i in candidates}
        cost = {
            i: class_cost(raw[i], label)
            - settings.iou_weight * math.log(ious[i] + 1e-8)
            + (0 if i in eligible[index] else 1e5)
            for i in candidates
        }
        costs.append(cost)
        k = max(int(sum(sorted(ious.values())[-settings.top_k :])), 1)
        for i in sorted(cost, key=cost.get)[:k]:
            takers.setdefault(i, []).append(index)

    match = [-1] * len(cells)
    for i, claimed in takers.items():
        match[i] = claimed[0] if len(claimed) == 1 else min(range(len(boxes)), key=lambda box: costs[box][i])
    return match


def plain_loss_sums(raw, boxes, labels, cells, match, box_weight):
    logits = torch.tensor(raw, dtype=torch.float64)
    box = classes = l1 = 0.0
    for i, index in enumerate(match):
        if index < 0:
            continue
        (x1, y1, x2, y2), (x, y, s) = boxes[index], cells[i]
        iou = overlap(boxes[index], predicted_box(raw[i], cells[i]))
        box += box_weight * (1 - iou**2)
        target = F.one_hot(torch.tensor(labels[index]), logits.shape[1] - 5).double() * iou
        classes += F.binary_cross_entropy_with_logits(logits[i, 5:], target, reduction="sum").item()
        wanted = (
            (x1 + x2) / 2 / s - x,
            (y1 + y2) / 2 / s - y,
            math.log((x2 - x1) / s + 1e-8),
            math.log((y2 - y1) / s + 1e-8),
        )
        l1 += sum(abs(a - b) for a, b in zip(raw[i], wanted, strict=False))
    is_positive = (torch.tensor(match) >= 0).double()
    objectness = F.binary_cross_entropy_with_logits(logits[:, 4], is_positive, reduction="sum").item()
    return [box, objectness, classes, l1, is_positive.sum().item()]
