"""Which images count as frames of one clip."""

from typing import NamedTuple

import cv2
import numpy as np
import pytest

from oxherd.data.images.identity import identity_of, thumbnail_of
from oxherd.data.ingest.frames import Grouping, group_images
from oxherd.data.ingest.hold_out import hold_out
from oxherd.data.ingest.scenes import Frames, scene_of
from oxherd.data.ingest.similar_pictures import LEAF, nearest_in_other_groups
from oxherd_runtime.images.decoding import open_image
from tests.data.builders import encode
from tests.data.scenes import HEIGHT, SIZE, WIDTH, landscape

MARGIN = 30  # pixels of ground around the view, for the camera to move into


class Frame(NamedTuple):
    content: bytes
    boxes: np.ndarray  # in shares of the image
    label: int = 0


def ground_of(seed):
    return landscape(seed, (WIDTH + 2 * MARGIN, HEIGHT + 2 * MARGIN)).astype(np.float32)


def places(rng, count, side=14):
    corners = MARGIN + rng.integers(0, np.subtract(SIZE, side), (count, 2))
    return np.hstack([corners, corners + side])


def film(rng, ground, objects, labelled=slice(None), shake=0.0, roll=0.0, contrast=60):
    """`shake` is a share of the image either way, and `roll` is in degrees and in per cent of zoom."""
    pixels = ground.copy()
    for x1, y1, x2, y2 in objects:
        pixels[y1:y2, x1:x2] += contrast
    angle, zoom = rng.uniform(-roll, roll, 2)
    camera = cv2.getRotationMatrix2D((MARGIN + WIDTH / 2, MARGIN + HEIGHT / 2), angle, 1 + zoom / 100)
    camera[:, 2] += rng.uniform(-shake, shake, 2) * SIZE - MARGIN
    pixels = cv2.warpAffine(pixels, camera, SIZE) * rng.uniform(0.95, 1.05) + rng.normal(0, 2, (HEIGHT, WIDTH, 1))
    boxes = ((objects[labelled].reshape(-1, 2) @ camera[:, :2].T + camera[:, 2]) / SIZE).reshape(-1, 4).clip(0, 1)
    return Frame(encode(pixels.clip(0, 255).astype(np.uint8), quality=90), boxes[(boxes[:, 2:] > boxes[:, :2]).all(1)])


def grouped(frames):
    identities, scenes = [], []
    for content, boxes, label in frames:
        thumbnail = thumbnail_of(open_image(content), None)
        identities.append(identity_of(thumbnail, boxes, content))
        scenes.append(scene_of(thumbnail, boxes, np.full(len(boxes), label)))
    classes = [frozenset([frame.label] if len(frame.boxes) else []) for frame in frames]
    names, boxes = [f"{n}.jpg" for n in range(len(frames))], [frame.boxes for frame in frames]
    return group_images(Frames.named(names, np.array(identities), np.array(scenes), boxes, classes)).groups


def partition(groups):
    return {frozenset(np.flatnonzero(groups == group).tolist()) for group in set(groups)}


@pytest.mark.parametrize(
    ("shake", "roll", "missing"),
    [(0.1, 0, 0), (0.08, 3, 0), (0, 0, 0.5), (0.08, 2, 0.4)],
    ids=["shake", "shake and roll", "missing labels", "all at once"],
)
def test_each_clip_is_one_group_of_its_own(shake, roll, missing):
    rng, frames, clips = np.random.default_rng(0), [], []
    for clip, (length, count) in enumerate([(6, 1), (10, 2), (6, 5), (10, 12), (40, 8)]):
        ground, objects = ground_of(clip), places(rng, count)
        frames += [film(rng, ground, objects, rng.random(count) >= missing, shake, roll) for _ in range(length)]
        clips += [clip] * length
    assert partition(grouped(frames)) == partition(np.array(clips))


def test_frames_that_lack_the_label_of_a_clips_only_tiny_object_stay_with_it():
    rng, frames = np.random.default_rng(9), []
    for clip in range(3):
        ground, objects = ground_of(clip), places(rng, 1, side=1)
        frames += [film(rng, ground, objects, slice(frame % 2), shake=0.01) for frame in range(8)]
    assert partition(grouped(frames)) == partition(np.arange(3).repeat(8))


def test_a_short_clip_stays_together_when_a_third_of_its_objects_vanish_from_each_frame():
    rng, frames = np.random.default_rng(1), []
    for clip in range(4):
        ground, objects = ground_of(clip), places(rng, 9)
        frames += [film(rng, ground, rng.permutation(objects)[:6]) for _ in range(16)]
    assert partition(grouped(frames)) == partition(np.arange(4).repeat(16))


@pytest.mark.parametrize(
    ("length", "count", "side", "shake"),
    [(12, 2, 14, 0), (12, 2, 60, 0), (12, 2, 45, 0.05), (45, 12, 14, 0)],
    ids=["few objects", "large objects", "large objects and shake", "long"],
)
def test_a_clip_stays_together_while_its_objects_come_and_go(length, count, side, shake):
    rng, frames = np.random.default_rng(12), []
    for clip in range(5):
        ground, objects = ground_of(clip), places(rng, count, side)
        frames += [film(rng, ground, rng.permutation(objects)[: count // 2], shake=shake) for _ in range(length)]
    assert partition(grouped(frames)) == partition(np.arange(5).repeat(length))


def test_a_clip_of_one_or_two_objects_on_a_plain_ground_stays_together():
    rng, frames = np.random.default_rng(13), []
    for clip in range(6):
        ground, objects = np.full_like(ground_of(0), rng.uniform(40, 180, 3)), places(rng, 1 + clip % 2)
        frames += [film(rng, ground, objects, shake=0.06) for _ in range(10)]
    assert partition(grouped(frames)) == partition(np.arange(6).repeat(10))


def test_other_objects_on_grounds_of_one_colour_stay_apart():
    rng, grounds = np.random.default_rng(14), [np.full_like(ground_of(0), 40 + 30 * n) for n in range(5)]
    frames = [film(rng, grounds[n % 5], places(rng, 1, 30), contrast=rng.uniform(-40, 90, 3)) for n in range(80)]
    assert len(set(grouped(frames))) >= 76


def test_a_fixed_camera_whose_objects_come_and_go_in_fixed_places_is_no_clip():
    rng = np.random.default_rng(15)
    ground, spaces = ground_of(0), places(rng, 12)
    groups = grouped([film(rng, ground, rng.permutation(spaces)[:6]) for _ in range(60)])
    assert np.bincount(groups).max() <= 6  # half of the usual val


def test_a_long_clip_stays_together_while_the_camera_shakes_and_its_objects_drift():
    rng, frames = np.random.default_rng(8), []
    for clip in range(2):
        ground, starts, ends = ground_of(clip), places(rng, 4), places(rng, 4)
        frames += [film(rng, ground, objects, shake=0.06) for objects in np.linspace(starts, ends, 50, dtype=int)]
    assert partition(grouped(frames)) == partition(np.arange(2).repeat(50))


def test_a_clip_stays_together_across_a_jerk_between_two_steady_views():
    rng, frames = np.random.default_rng(2), []
    for clip in range(3):
        ground, objects = ground_of(clip), places(rng, 3)
        for jerk in (0, 20):
            views = (np.roll(ground, jerk, 1), objects + np.array([jerk, 0, jerk, 0]))
            frames += [film(rng, *views) for _ in range(20)]
    assert partition(grouped(frames)) == partition(np.arange(3).repeat(40))


@pytest.mark.parametrize(
    ("cameras", "side", "contrast", "shake"),
    [(1, 14, 60, 0.015), (1, 2, 60, 0), (1, 14, 2, 0), (8, 14, 60, 0)],
    ids=["swaying", "tiny objects", "faint objects", "few frames each"],
)
def test_a_fixed_cameras_frames_with_other_objects_stay_apart(cameras, side, contrast, shake):
    rng, grounds = np.random.default_rng(3), [ground_of(camera) for camera in range(cameras)]
    frames = [film(rng, grounds[n % cameras], places(rng, 2, side), shake=shake, contrast=contrast) for n in range(64)]
    assert len(set(grouped(frames))) >= 60


def test_an_object_that_moves_over_a_plain_ground_is_not_taken_for_a_camera_that_moves():
    rng, ground = np.random.default_rng(4), np.full_like(ground_of(0), 90)
    assert len(set(grouped([film(rng, ground, places(rng, 1)) for _ in range(30)]))) >= 27


def test_the_groups_do_not_depend_on_the_order_of_the_images():
    rng, grounds = np.random.default_rng(5), [ground_of(clip) for clip in range(3)]
    objects = places(rng, 4)
    frames = [film(rng, grounds[n % 3], objects[rng.random(4) < 0.5], shake=0.16, roll=8) for n in range(60)]
    groups, order = grouped(frames), rng.permutation(len(frames))
    assert 6 < len(set(groups)) < 54  # so many links are at the limit that a change in any would show
    assert partition(grouped([frames[n] for n in order])) == partition(groups[order])


def held_out(groups, cores, vignettes, originals=None):
    count = len(groups)
    classes, earlier = [frozenset([0])] * count, np.zeros(count, int)
    grouping = Grouping(groups, cores, False, np.zeros(count, bool))
    return hold_out(grouping, vignettes, originals or [None] * count, classes, earlier, 0.2, 0)


def test_a_clip_that_grows_mostly_keeps_its_side():
    vignettes = np.random.default_rng(6).uniform(0, 30, (200, 10))  # as far apart as a strong shake leaves them

    def sides(length):
        groups = np.arange(200).repeat(length)
        return held_out(groups, groups, vignettes[:, :length].ravel())[::length]

    assert (sides(9) != sides(10)).mean() < 0.08


@pytest.mark.parametrize("length", [3, 40])
def test_frames_that_a_new_one_joins_into_a_clip_never_leave_train(length):
    vignettes, alone = np.random.default_rng(8).uniform(0, 30, 3000), np.arange(3000)
    joined = np.where(alone < 600, alone // length, alone)
    before, after = (held_out(groups, alone, vignettes) for groups in (alone, joined))
    assert (before & ~after).any() and not (after & ~before).any()


def test_adding_clips_takes_no_photo_out_of_train():
    vignettes, alone = np.random.default_rng(10).uniform(0, 30, 3000), np.arange(3000)
    before = held_out(alone[:500], alone[:500], vignettes[:500])
    after = held_out(np.where(alone < 500, alone, 500 + alone // 5), alone, vignettes)
    assert (after[:500] == before).all() and after[500:].mean() > 0.1


def test_roboflows_tiles_of_a_photo_keep_their_side_when_they_are_added_to_or_made_again():
    rng = np.random.default_rng(11)

    def sides(tiles):
        groups = np.arange(200).repeat(tiles)
        return held_out(groups, groups, rng.uniform(0, 30, len(groups)), [f"{n}_jpg" for n in groups])[::tiles]

    assert (sides(2) == sides(7)).all() and 0.15 < sides(2).mean() < 0.25


def test_in_a_set_too_large_to_compare_in_full_a_point_finds_its_twin_and_none_of_its_own_group():
    rng, count = np.random.default_rng(7), 4 * LEAF
    points = np.tile(rng.normal(size=(count, 20)), (3, 1)) + rng.normal(0, 0.05, (3 * count, 20))
    groups = np.concatenate([np.arange(count), np.arange(2 * count)])  # the first two of three twins are joined

    pairs = nearest_in_other_groups(points.astype(np.float32), groups, 3)

    assert (groups[pairs[:, 0]] != groups[pairs[:, 1]]).all() and len(np.unique(pairs, axis=0)) == 3 * len(points)
    assert len(set(pairs[pairs[:, 0] % count == pairs[:, 1] % count, 0])) > 0.99 * len(points)
