"""The threshold, NMS and box averaging as ONNX operations, for an export that gives final boxes."""

from oxherd.model.onnx_model import OnnxModel
from oxherd_runtime.box_averaging import LEAST_SCORE, OWN_WEIGHT
from oxherd_runtime.onnx_file import IMAGE_INDICES

# As in `apply_nms`, a cell enters under its best class alone. Across classes there is one row, which holds them all.
NMS_GRAPH = """
nms (float[batch, cells, 4] cell_boxes, float[batch, cells] cell_scores, int64[batch, cells] cell_classes)
 => (float[found, 4] boxes, float[found] scores, int64[found] classes, int64[found] {image_indices})
<int64[1] axis = {{1}}, int64[2] image_and_cell = {{0, 2}}, int64 zero = {{0}}, int64[1] no_limit = {{{cells}}},
 int64[1, {count}, 1] first_class = {{{first}}}, int64[1, {count}, 1] last_class = {{{last}}},
 float[1] iou = {{{iou:.9f}}},
 float[1] threshold = {{{threshold:.9f}}}, float never = {{-1.0}}>
{{
    class_row = Unsqueeze(cell_classes, axis)
    score_row = Unsqueeze(cell_scores, axis)
    from_first = GreaterOrEqual(class_row, first_class)
    up_to_last = LessOrEqual(class_row, last_class)
    is_in_row = And(from_first, up_to_last)
    scores_by_class = Where(is_in_row, score_row, never)
    kept = NonMaxSuppression(cell_boxes, scores_by_class, no_limit, iou, threshold)
    places = Gather<axis = 1>(kept, image_and_cell)
    kept_boxes = GatherND(cell_boxes, places)
    scores = GatherND(cell_scores, places)
    classes = GatherND(cell_classes, places)
    {image_indices} = Gather<axis = 1>(kept, zero)
    {last_step}
}}"""

# As `averaged`, between each kept box and the cells of its image that may count: [found, voters, ...].
AVERAGING = f"""
    least = Constant<value_float = {LEAST_SCORE:.9f}>()
    own_weight = Constant<value_float = {OWN_WEIGHT:.12f}>()
    last_axis = Constant<value_ints = [2]>()
    at_least = Constant<value_ints = [1]>()
    may_count = Greater(cell_scores, least)
    as_numbers = Cast<to = 7>(may_count)
    in_each_image = ReduceSum<keepdims = 0>(as_numbers, axis)
    in_any_image = ReduceMax(in_each_image)
    voter_count = Max(in_any_image, at_least)
    voter_scores, voters = TopK(cell_scores, voter_count)
    voter_column = Unsqueeze(voters, last_axis)
    voter_boxes = GatherND<batch_dims = 1>(cell_boxes, voter_column)
    voter_classes = GatherElements<axis = 1>(cell_classes, voters)
    all_boxes = Gather(voter_boxes, {IMAGE_INDICES})
    own_box = Unsqueeze(kept_boxes, axis)
    own_start, own_end = Split<axis = 2, num_outputs = 2>(own_box)
    start, end = Split<axis = 2, num_outputs = 2>(all_boxes)
    shared_end = Min(own_end, end)
    shared_start = Max(own_start, start)
    shared_reach = Sub(shared_end, shared_start)
    shared_size = Relu(shared_reach)
    own_size = Sub(own_end, own_start)
    size = Sub(end, start)
    shared_area = ReduceProd<keepdims = 0>(shared_size, last_axis)
    own_area = ReduceProd<keepdims = 0>(own_size, last_axis)
    area = ReduceProd<keepdims = 0>(size, last_axis)
    both_areas = Sum(own_area, area, own_weight)
    union = Sub(both_areas, shared_area)
    overlap = Div(shared_area, union)
    overlap_margin = Sub(overlap, iou)
    by_overlap = Relu(overlap_margin)
    all_scores = Gather(voter_scores, {IMAGE_INDICES})
    score_margin = Sub(all_scores, least)
    by_score = Relu(score_margin)
    all_classes = Gather(voter_classes, {IMAGE_INDICES})
    own_class = Unsqueeze(classes, axis)
    own_score = Unsqueeze(scores, axis)
    is_same_class = Equal(all_classes, own_class)
    is_sure = Greater(own_score, least)
    counts = And(is_same_class, is_sure)
    by_class = Cast<to = 1>(counts)
    by_score_squared = Mul(by_score, by_score)
    by_both = Mul(by_overlap, by_score_squared)
    weights = Mul(by_both, by_class)
    weight_column = Unsqueeze(weights, last_axis)
    offsets = Sub(all_boxes, own_box)
    weighted_offsets = Mul(weight_column, offsets)
    offset_sum = ReduceSum<keepdims = 0>(weighted_offsets, axis)
    weight_sum = ReduceSum(weights, axis)
    total = Add(weight_sum, own_weight)
    shift = Div(offset_sum, total)
    boxes = Add(kept_boxes, shift)"""


def append_nms(model: OnnxModel, threshold: float, cells: int) -> OnnxModel:
    import onnx

    classes = range(len(model.info.classes))
    first, last = (classes[:1], classes[-1:]) if model.info.nms_across_classes else (classes, classes)
    numbers = {"count": len(first), "cells": cells, "iou": model.info.nms_iou, "threshold": threshold}
    rows = {"first": ", ".join(map(str, first)), "last": ", ".join(map(str, last))}
    last_step = AVERAGING if model.info.average_boxes else "boxes = Identity(kept_boxes)"
    text = NMS_GRAPH.format(last_step=last_step, image_indices=IMAGE_INDICES, **rows, **numbers)
    proto = onnx.load_from_string(model.content)
    network = onnx.compose.add_prefix_graph(proto.graph, "cell_", rename_inputs=False)
    nms = onnx.parser.parse_graph(text)
    network.node.extend(nms.node)
    network.initializer.extend(nms.initializer)
    del network.output[:]
    network.output.extend(nms.output)
    proto.graph.CopyFrom(network)
    return OnnxModel(model.info, proto.SerializeToString(), has_nms=True)
