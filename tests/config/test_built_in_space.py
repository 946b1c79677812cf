import pytest

from oxherd.config.built_in_space import built_in_space, informed_candidates
from oxherd.config.keys import as_settings
from oxherd.config.resolve import resolve
from oxherd.config.space import Range, check_space, point_of, read_space, searched_keys, settings_at, space_yaml

TURNS = {"augment.flip_prob", "augment.vertical_flip_prob", "augment.quarter_turn_prob"}


@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize(
    "chosen",
    [
        {},
        {"epochs": 8},
        {"weights": "none"},
        {"recipe": "paper", "model": "s"},
        {"augment.scale_min": 1.25, "loss.box_weight": 0, "optim.freeze": "stem"},
        {"augment.scale_min": 0.05, "augment.scale_max": 0.3, "augment.vertical_flip_prob": 0.2},
    ],
    ids=str,
)
def test_it_holds_any_baseline_and_only_settings_that_run(chosen, is_fixed, tmp_path):
    baseline = resolve(chosen, 100)
    space = built_in_space(baseline, chosen if is_fixed else ())
    point = point_of(space, as_settings(baseline))
    assert all(point[name] in values for name, values in space.items())
    assert resolve(chosen | settings_at(space, point), 100) == baseline
    if is_fixed:
        check_space(space, lambda changes: resolve(chosen | changes, 100))
        assert not chosen.keys() & set(searched_keys(space))
    (file := tmp_path / "space.yaml").write_text(space_yaml(space))
    assert read_space(file) == space and space_yaml(read_space(file)) == file.read_text()


def test_it_has_both_weights_the_radius_and_what_moves_ap_in_eight_dimensions():
    space = built_in_space(resolve({}, 100))
    wanted = {"assign.iou_weight", "loss.box_weight", "assign.center_radius", "optim.lr", "optim.freeze", *TURNS}
    wanted |= {"augment.mosaic_prob", "augment.scale_max", "augment.aim_prob"}
    assert len(space) == 8 and set(searched_keys(space)) > wanted
    assert "mosaic" not in built_in_space(resolve({"augment.mosaic_prob": 0}, 100))


def test_random_layers_are_never_frozen():
    assert "optim.freeze" not in built_in_space(resolve({"weights": "none"}, 100))


def test_nothing_is_mirrored_or_turned_for_a_user_who_turned_flips_off():
    chosen = {"augment.flip_prob": 0}
    assert not TURNS & set(searched_keys(built_in_space(resolve(chosen, 100), chosen)))


def test_candidates_follow_the_baseline_and_keep_to_the_space():
    def rates(lr, space=None):
        baseline = resolve({"optim.lr": lr}, 100)
        space = space or built_in_space(baseline)
        candidates = informed_candidates(space, point_of(space, as_settings(baseline)))
        assert all(candidates.count(each) == 1 and each.keys() <= space.keys() for each in candidates)
        return [candidate["optim.lr"] for candidate in candidates if "optim.lr" in candidate]

    assert rates(1e-2) == pytest.approx([10 * rate for rate in rates(1e-3)]) != []
    assert rates(1e-3, {"optim.lr": Range("log", (1e-3, 1.0))}) == list({x: 0 for x in rates(1e-3) if x > 1e-3})
