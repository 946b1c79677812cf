"""SimOTA: which cells learn from which box. The whole batch at once.

The five steps are the five functions after `assign`, in order.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from oxherd_models.boxes import Targets, iou
from oxherd_models.decode import Predictions, decode_boxes
from oxherd_models.grid import Axis, Grid
from oxherd_models.sizes import STRIDES
from oxherd_models.slots import take, true_positions

Rule = Literal["box_and_center", "center"]

BACKGROUND = -1  # the match of a cell that no box took
INELIGIBLE_COST = 1e5  # γ
BOXES_PER_BLOCK = 128  # costs are [batch, boxes, candidates], so crowded images are priced a block of boxes at a time
LOGITS_IN_A_CACHE = 2**17  # a CPU is twice as fast on pieces that stay in its cache


@dataclass(frozen=True)
class SimOTA:
    rule: Rule = "box_and_center"
    center_radius: float = 2.5  # in strides
    iou_weight: float = 3.0  # λ
    top_k: int = 10
    fixed_shapes: bool = False  # the same result with no shape that depends on a value: for a GPU, or to compile


class Region(NamedTuple):
    """A rectangle of cells for each box on each level, held as the columns and rows that it spans."""

    columns: Tensor  # [batch, boxes, columns of all levels]
    rows: Tensor  # [batch, boxes, rows of all levels]

    def union(self, grid: Grid) -> Tensor:
        """[batch, cells]: is the cell in any box's region?"""
        crossings = self.rows.float().mT @ self.columns.float()  # [batch, rows, columns]
        return crossings.flatten(1).index_select(1, grid.y.line_of_cell * crossings.shape[2] + grid.x.line_of_cell) > 0

    def is_empty(self, grid: Grid) -> Tensor:
        """[batch, boxes, 1]"""
        same_level = (grid.y.strides[:, None] == grid.x.strides).float()
        return (self.rows.float() @ same_level * self.columns).sum(2, keepdim=True) == 0

    def contains(self, block: slice, cells: Tensor, grid: Grid) -> Tensor:
        """[batch, boxes in the block, candidates], for [batch, candidates] cells."""

        def spans(lines: Tensor, axis: Axis) -> Tensor:
            return lines.gather(2, axis.line_of_cell.take(cells)[:, None].expand(-1, lines.shape[1], -1))

        return spans(self.columns[:, block], grid.x) & spans(self.rows[:, block], grid.y)


class Candidates(NamedTuple):
    """The cells in the running for any of an image's boxes, in a fixed number of slots."""

    boxes: Tensor  # [batch, candidates, 4], as predicted; empty in unfilled slots
    root_objectness: Tensor  # [batch, candidates]: the square root of the probability, below 1
    class_logits: Tensor  # [batch, candidates, classes]
    no_class_cost: Tensor  # [batch, candidates]: the class cost if no class were right; infinite in unfilled slots


class Bids(NamedTuple):
    """What a block of boxes makes of each candidate. All are [batch, candidates]."""

    takers: Tensor  # how many boxes took it
    taker: Tensor  # which, where just one did
    lowest_cost: Tensor
    cheapest: Tensor  # the box with that cost, whether or not it took the cell


@torch.no_grad()
def assign(predictions: Predictions, targets: Targets, grid: Grid, settings: SimOTA) -> Tensor:
    """[batch, cells]: the index of the box that each cell is assigned to, or BACKGROUND."""
    in_box, near = locate_cells(targets, grid, settings.center_radius)
    cells, filled, eligible = apply_rule(in_box, near, grid, settings)
    candidates = _gather_candidates(predictions, cells, filled, grid, targets.boxes.dtype)
    bids = []
    for first_box in range(0, targets.labels.shape[1], BOXES_PER_BLOCK):
        block = slice(first_box, first_box + BOXES_PER_BLOCK)
        some_targets = Targets(targets.boxes[:, block], targets.labels[:, block])
        cost, ious = price(some_targets, candidates, eligible.contains(block, cells, grid), settings.iou_weight)
        bids.append(take_cheapest(cost, ious, first_box, settings.top_k))
    return settle_conflicts(bids, cells, grid)


def locate_cells(targets: Targets, grid: Grid, radius: float) -> tuple[Region, Region]:
    """Step 1: the cells whose centre is inside each box, and those near the box's centre."""
    is_box = targets.is_target[..., None]
    x1, y1, x2, y2 = targets.boxes.split(1, dim=2)  # [batch, boxes, 1]

    def inside(axis: Axis, low: Tensor, high: Tensor) -> Tensor:
        return (low < axis.centres) & (axis.centres < high) & is_box

    def near(axis: Axis, low: Tensor, high: Tensor) -> Tensor:
        return ((axis.centres - (low + high) / 2).abs() < radius * axis.strides) & is_box

    return Region(inside(grid.x, x1, x2), inside(grid.y, y1, y2)), Region(near(grid.x, x1, x2), near(grid.y, y1, y2))


def apply_rule(in_box: Region, near: Region, grid: Grid, settings: SimOTA) -> tuple[Tensor, Tensor, Region]:
    """Step 2: each image's candidate cells, which slots they fill, and the region eligible for each box."""
    if settings.rule == "center":
        most_per_box = len(STRIDES) * math.ceil(2 * settings.center_radius) ** 2
        return *_in_slots(near.union(grid), most_per_box * near.rows.shape[1], settings), near

    # Unlike the original: a box too small to hold a cell's centre falls back on its near cells, not on arbitrary ones.
    tiny = in_box.is_empty(grid)
    eligible = Region(near.columns & (in_box.columns | tiny), near.rows & (in_box.rows | tiny))
    return *_in_slots(in_box.union(grid) | near.union(grid), len(grid.cells), settings), eligible


def price(targets: Targets, candidates: Candidates, eligible: Tensor, iou_weight: float) -> tuple[Tensor, Tensor]:
    """Step 3: the cost and the IoU of every pair, both [batch, boxes, candidates]. Padding costs infinity."""
    ious = iou(targets.boxes[:, :, None], candidates.boxes[:, None])
    # Making one class right swaps its -log(1 - p) for -log(p), so no boxes x cells x classes tensor is needed.
    images = torch.arange(len(ious), device=ious.device)[:, None]
    label_logits = candidates.class_logits.mT[images, targets.labels.clamp(min=0)]
    label_scores = _scores(label_logits, candidates.root_objectness[:, None]).clamp_(min=torch.finfo(ious.dtype).tiny)
    cost = candidates.no_class_cost[:, None] - label_scores.logit_()
    cost.sub_((ious + 1e-8).log_(), alpha=iou_weight)
    penalty = torch.where(targets.is_target, INELIGIBLE_COST, math.inf)[..., None]
    return cost.add_(torch.where(eligible, 0.0, penalty)), ious


def take_cheapest(cost: Tensor, ious: Tensor, first_box: int, top_k: int) -> Bids:
    """Step 4: each box takes its k cheapest candidates, where k grows with how well it is already covered."""
    batch, boxes, slots = cost.shape
    top_k = min(top_k, slots)
    k = ious.topk(top_k, dim=2, sorted=False).values.sum(2, keepdim=True).floor().clamp(min=1)
    costs, picks = cost.topk(top_k, dim=2, largest=False)  # [batch, boxes, top_k]
    taken = (torch.arange(top_k, device=cost.device) < k) & (costs < math.inf)

    def sum_by_candidate(values: Tensor) -> Tensor:
        return picks.new_zeros(batch, slots).scatter_add_(1, picks.flatten(1), values.flatten(1))

    box_indices = torch.arange(first_box, first_box + boxes, device=cost.device)[:, None]
    lowest_cost, cheapest = cost.min(dim=1)
    return Bids(
        sum_by_candidate(taken.long()), sum_by_candidate(taken * box_indices), lowest_cost, cheapest + first_box
    )


def settle_conflicts(bids: list[Bids], cells: Tensor, grid: Grid) -> Tensor:
    """Step 5: a cell that several boxes took goes to whichever of all the image's boxes it costs least."""
    takers, taker, lowest_cost, cheapest = (torch.stack(field) for field in zip(*bids, strict=True))  # [blocks, ...]
    cheapest = cheapest.gather(0, lowest_cost.min(dim=0, keepdim=True).indices)[0]
    takers = takers.sum(0)
    winner = torch.where(takers == 1, taker.sum(0), cheapest).masked_fill_(takers == 0, BACKGROUND)
    # Unfilled slots may point at cell 0, so keep the larger value there rather than the last one written.
    return winner.new_full((len(cells), len(grid.cells)), BACKGROUND).scatter_reduce_(1, cells, winner, "amax")


def _in_slots(is_candidate: Tensor, most: int, settings: SimOTA) -> tuple[Tensor, Tensor]:
    """Where there may be as many candidates as cells, each cell is its own slot, and nothing need be copied."""
    if not settings.fixed_shapes:
        most = max(int(is_candidate.sum(1).max()), 1)
    if most < is_candidate.shape[1]:
        return true_positions(is_candidate, most)
    return torch.arange(is_candidate.shape[1], device=is_candidate.device).expand_as(is_candidate), is_candidate


def _gather_candidates(
    predictions: Predictions, cells: Tensor, filled: Tensor, grid: Grid, dtype: torch.dtype
) -> Candidates:
    places = grid.cells
    if cells.shape[1] < len(grid.cells):
        predictions, places = Predictions(*(take(output, cells) for output in predictions)), F.embedding(cells, places)
    offsets, objectness, classes = predictions
    boxes = torch.where(filled[..., None], decode_boxes(offsets.to(dtype), places), 0)
    roots = objectness.to(dtype).sigmoid().sqrt_().clamp_(max=1 - torch.finfo(dtype).eps)

    piece = max(LOGITS_IN_A_CACHE // classes.shape[2], 1) if cells.is_cpu else filled.numel()
    pieces = zip(classes.flatten(0, 1).split(piece), roots.view(-1, 1).split(piece), strict=True)
    log_of_no_class = torch.cat([_log_of_product(1 - _scores(logits, root)) for logits, root in pieces])
    return Candidates(boxes, roots, classes, torch.where(filled, -log_of_no_class.view_as(filled), math.inf))


def _scores(class_logits: Tensor, root_objectness: Tensor) -> Tensor:
    """sqrt(class probability x objectness). On a CPU, torch's rsqrt takes a third of the time of its sqrt."""
    return root_objectness / class_logits.to(root_objectness.dtype).sigmoid().rsqrt_()


def _log_of_product(factors: Tensor) -> Tensor:
    """Over the last dimension. Logarithms are slow, and a product of four numbers above eps cannot underflow."""
    for _ in range(2):
        if factors.shape[-1] % 2 == 0:
            factors = torch.mul(*factors.chunk(2, dim=-1))
    return factors.log_().sum(-1)
