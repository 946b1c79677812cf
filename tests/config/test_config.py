import pytest

from docs.settings import PAGE, settings_page
from oxherd import OxherdError
from oxherd.cli.flags import split_arguments
from oxherd.cli.parser import make_parser
from oxherd.config.keys import as_settings, fields, settings_yaml
from oxherd.config.recipes import RECIPES
from oxherd.config.resolve import chosen_for_a_sweep, chosen_settings, resolve
from oxherd.config.schema import Config
from oxherd.storage.folders import Storage
from oxherd.storage.result_paths import local_path
from oxherd.tracking.store import open_store


def from_flags(*flags, images=1000):
    settings = split_arguments(make_parser(), ["train", "--data", "somewhere", *flags])
    del settings["run"]
    return resolve(chosen_settings(settings.pop("config", None), settings), images)


@pytest.fixture
def from_file(tmp_path):
    def load(content, *flags):
        (tmp_path / "config.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return from_flags("--config", str(tmp_path / "config.yaml"), *flags)

    return load


def test_flags_beat_the_file_which_beats_the_recipe_which_beats_the_defaults(from_file):
    config = from_file("recipe: paper\naugment:\n  rotation: 3\n  shear: 1\n", "--augment.shear", "0.5")
    assert (config.augment.shear, config.augment.rotation, config.optim.name) == (0.5, 3, "sgd")
    assert config.assign == Config().assign


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("weights", ["coco", "none"])
def test_every_explicit_setting_wins_over_every_recipe_even_at_its_default(recipe, weights):
    base = {"data": "somewhere", "recipe": recipe, "weights": weights}
    for key, value in as_settings(Config()).items():
        if key not in base:
            assert as_settings(resolve(base | {key: value}, 1000))[key] == value


def test_the_default_recipe_follows_the_weights():
    tuned, scratch = from_flags(), from_flags("--weights", "none")
    assert (tuned.recipe, tuned.weights) == ("finetune", "coco")
    assert (scratch.recipe, scratch.optim.freeze) == ("scratch", "none")
    assert from_flags("--weights", "none", "--recipe", "finetune").optim.freeze == "none"


def test_no_weights_means_from_scratch_however_it_is_written(from_file):
    in_python = resolve(chosen_settings(None, {"data": "somewhere", "weights": None}), 100)
    assert in_python.weights == from_file("weights: null").weights == from_flags("--weights", "None").weights == "none"


@pytest.mark.parametrize(
    "words",
    [
        "m a b --out o --annotate --score-threshold 0.5",
        "m --annotate a b --score_threshold 0.5 --out=o",
        "--score_threshold 0.5 m --out o --annotate true a b",
        "m a --out o --score-threshold 0.5 --annotate b",
        "--annotate --out o --score-threshold=0.5 -- m a b",
    ],
)
def test_flags_and_inputs_may_come_in_any_order(words):
    given = split_arguments(make_parser(), ["predict", *words.split()])
    del given["run"]
    assert given == {"model": "m", "input": ["a", "b"], "out": "o", "annotate": "true", "score_threshold": "0.5"}


def test_a_config_file_may_hold_a_sweeps_own_settings_which_train_refuses(tmp_path):
    (file := tmp_path / "sweep.yaml").write_text("data: pets\ntrials: 5\nconfirm: 2\nepochs: 3")
    options, baseline = chosen_for_a_sweep(file, {"confirm": 4, "seed": 1})
    assert (options.trials, options.confirm, baseline) == (5, 4, {"data": "pets", "epochs": "3", "seed": 1})
    with pytest.raises(OxherdError, match=r"trials.*oxherd tune"):
        resolve(chosen_settings(file, {}), 100)


def test_every_setting_that_is_a_place_takes_a_path(tmp_path):
    keys = ("data", "weights", "storage", "dataset.cache_dir")
    assert (
        as_settings(resolve(dict.fromkeys(keys, tmp_path), 100)).items() >= dict.fromkeys(keys, str(tmp_path)).items()
    )


def test_choices_may_be_capitalised():
    assert from_flags("--optim.name", "AdamW", "--model", "S") == from_flags("--optim.name", "adamw", "--model", "s")
    assert from_flags("--weights", "COCO").weights == "coco"


def test_the_demo_needs_no_download():
    assert resolve(chosen_settings(None, {}), 100).weights == "none"


def test_the_paper_recipe_is_the_papers():
    config = from_flags("--recipe", "paper", "--model", "s", "--batch-size", "128", images=12800)
    optim, augment = config.optim, config.augment
    assert (config.epochs, config.image_size, augment.plain_epochs, optim.warmup_steps) == (300, 640, 15, 500)
    assert (optim.name, optim.lr, optim.weight_decay, optim.ema_decay) == ("sgd", 0.02, 5e-4, 0.9998)
    assert (augment.scale_min, augment.scale_max, augment.mixup_prob, augment.multiscale_up) == (0.1, 2, 1, 5)
    nano = from_flags("--recipe", "paper").augment
    assert (nano.scale_min, nano.mosaic_prob, nano.mixup_prob) == (0.5, 0.5, 0)
    assert (416 - 32 * nano.multiscale_down, 416 + 32 * nano.multiscale_up) == (320, 640)


def test_the_radius_follows_the_rule_unless_it_is_set():
    assert from_flags("--assign.rule", "center").assign.center_radius == 1.5
    assert from_flags("--assign.rule", "center", "--assign.center-radius", "2.5").assign.center_radius == 2.5


@pytest.mark.parametrize("word", ["False", "false", "no", "0", "off"])
def test_false_means_false(from_file, word):
    assert from_flags("--optim.freeze-batch-norm", word).optim.freeze_batch_norm is False
    assert from_file(f"optim: {{freeze_batch_norm: {word}}}").optim.freeze_batch_norm is False
    assert from_flags("--optim.freeze-batch-norm").optim.freeze_batch_norm is True


@pytest.mark.parametrize(
    ("key", "suggestion"),
    [
        ("epoch", "epochs"),
        ("assign.centre_radius", "assign.center_radius"),
        ("lr", "optim.lr"),
        ("augment.blur", "augment.blur_prob"),
        ("augmnt.mixup_prob", "augment.mixup_prob"),
        ("loss.iou_weight", "assign.iou_weight"),
    ],
)
def test_a_misspelt_key_is_an_error_with_a_suggestion_wherever_it_is_given(from_file, key, suggestion):
    for attempt in (
        lambda: from_flags(f"--{key}", "1"),
        lambda: from_file(f"{key}: 1"),
        lambda: resolve({key: 1}, 100),
    ):
        with pytest.raises(OxherdError, match=f"Unknown setting {key}. Did you mean {suggestion}"):
            attempt()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--image-size", "300"], "image_size cannot be '300'.*multiple of 32"),
        (["--epochs", "1.5"], "epochs cannot be '1.5'"),
        (["--optim.lr", "nan"], "optim.lr cannot be 'nan'"),
        (["--augment.mixup-prob", "False"], "augment.mixup_prob cannot be 'False'.*number"),
        (["--dataset.pixel-range", "0-4095"], "pixel_range cannot be '0-4095'.*LOW:HIGH"),
        (["--name", "../elsewhere"], "name cannot be"),
        (["--register", "a/b"], "register cannot be"),
        (["--batch-size", "8", "--workers", "3"], "multiple of 3"),
        (["--augment.scale-min", "2"], "above augment.scale_max"),
        (["epochs=3"], "Write it as --epochs 3"),
        (["--config", "missing.yaml"], "Cannot read the config file .*missing.yaml: it does not exist"),
    ],
)
def test_bad_values_are_refused_by_name(flags, message):
    with pytest.raises(OxherdError, match=message):
        from_flags(*flags)


@pytest.mark.parametrize(
    "content",
    [
        "name: 007\noptim.lr: 1e-3\nimage-size: 320",
        "\ufeff# comment\r\n\r\nname: '007'\r\noptim:\r\n  lr: 0.001\r\nimage_size: 320\r\nloss:\r\nworkers: null\r\n",
        "name: 007\noptim: {lr: 1.0E-3}\nimage_size: 320\n".encode("utf-16"),
        '{"name": "007", "optim": {"lr": 0.001}, "image_size": 320}',
    ],
)
def test_files_as_people_save_them_mean_the_same(from_file, content):
    assert from_file(content) == from_flags("--name", "007", "--optim.lr", "0.001", "--image_size=320")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("epochs: 1\nepochs: 2", "line 2.*duplicate"),
        ("optim.lr: 1\noptim:\n  lr: 2", "optim.lr is set twice"),
        ("- epochs", "key: value"),
        ("optim:\n\tlr: 1", "line 2"),
        ("epochs: !!python/object/apply:os.getpid []", "epochs cannot be a list"),
    ],
)
def test_ambiguous_files_are_refused(from_file, content, message):
    with pytest.raises(OxherdError, match=message):
        from_file(content)


def test_the_logged_config_repeats_the_run(from_file):
    config = from_flags("--recipe", "paper", "--optim.lr", "1e-5", "--weights", "wé: #1.pth")
    assert from_file(settings_yaml(as_settings(config))) == config


def test_passwords_and_tokens_in_urls_are_never_logged():
    config = from_flags("--weights-mirror", "https://user:p@ss@mirror.example/weights?token=abc")
    assert as_settings(config)["weights_mirror"] == "https://mirror.example/weights"


def test_every_setting_is_described_and_the_reference_is_current():
    assert PAGE.read_text(encoding="utf-8") == settings_page(), "run `make format`"
    assert [key for key, field in fields(Config) if not field.description] == []


def test_storage_never_lands_in_the_folder_that_ray_deletes_after_a_job(tmp_path):
    with pytest.raises(OxherdError, match="Ray deletes"):
        Storage.at(tmp_path / "runtime_resources" / "working_dir_files" / "_ray_pkg_1" / "runs").create()


def test_nothing_is_stored_in_the_working_directory_of_a_ray_job(tmp_path, monkeypatch):
    (folder := tmp_path / "runtime_resources" / "working_dir_files" / "_ray_pkg_1").mkdir(parents=True)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
    storage = Storage.at(resolve({}, 100).storage).create()
    assert storage.root == f"{tmp_path}/oxherd-runs"
    for attempt in (Storage.at("runs").create, lambda: local_path("found"), lambda: open_store(storage, create=True)):
        with pytest.raises(OxherdError, match="which Ray deletes"):
            attempt()


def test_fine_tuning_fits_the_length_of_the_run():
    short, middle, long = (resolve({"epochs": epochs, "batch_size": 8}, 640) for epochs in (5, 19, 100))
    assert [run.optim.freeze for run in (short, middle, long)] == ["stage1", "none", "none"]
    assert [run.augment.mosaic_prob for run in (short, middle, long)] == [0.5, 0.75, 1]
    assert [run.optim.lr for run in (short, middle, long)] == [2e-3, 2.5e-3, 3e-3]
    assert (short.optim.ema_decay, long.optim.ema_decay) == (0.98, 0.999)  # an eighth of 400 and of 8,000 steps
