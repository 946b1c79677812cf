"""Every setting of a training run. Defaults here are those of a long fine-tuning run; `recipes.py` holds the rest."""

import os
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from oxherd.config.dataset_options import DatasetConfig
from oxherd.config.group import SEVERAL_SOURCES, Group, Location, Probability, Sources, TileSide
from oxherd.config.user_function import NamedFunction
from oxherd.storage.folders import default_storage
from oxherd_models.sizes import SizeName

LARGEST_IMAGE_SIZE = 4096
FEWEST_IMAGES_IN_A_PASS = 8  # BatchNorm's statistics of fewer are too noisy

Name = Annotated[str, Field(pattern=r"^\w[\w. -]*$", max_length=100)]
ImageSize = Annotated[int, Field(ge=64, le=LARGEST_IMAGE_SIZE, multiple_of=32)]
Device = Literal["auto", "cpu", "cuda"]
Scorer = Literal["hotcoco", "pycocotools"]


class AssignConfig(Group):
    rule: Literal["box_and_center", "center"] = "box_and_center"
    """Which cells SimOTA may give a box: those inside it and near its centre, or all those near its centre."""
    center_radius: PositiveFloat = 2.5
    """How far "near" reaches, in strides. Under the center rule the default is 1.5."""
    iou_weight: NonNegativeFloat = 3.0
    """λ in the assignment's cost: the weight of overlap against classification."""
    top_k: PositiveInt = 10
    """A box takes as many cells as the sum of this many of its best IoUs."""


class LossConfig(Group):
    box_weight: NonNegativeFloat = 5.0
    """λ in the loss: the weight of the IoU term."""
    l1_weight: NonNegativeFloat = 1.0
    """Weight of the L1 term, which applies in the final plain phase."""
    ignore_crowds: bool = True
    """Cells on a crowd or a difficult object count for nothing, unless a box takes them. If false, as background."""


class AugmentConfig(Group):
    mosaic_prob: Probability = 1.0
    """Chance that a sample is a mosaic of four images. Less in a fine-tuning run of under 30 epochs."""
    affine_prob: Probability = 1.0
    """Chance that a sample which is not a mosaic is scaled, rotated, sheared and shifted. A mosaic always is."""
    scale_min: PositiveFloat = 0.7
    """Smallest zoom. At 1, an image just fits the input."""
    scale_max: PositiveFloat = 1.3
    """Largest zoom."""
    rotation: float = Field(default=0.0, ge=0, le=180)
    """Largest rotation either way, in degrees."""
    shear: float = Field(default=0.0, ge=0, le=30)
    """Largest shear either way, in degrees."""
    translate: float = Field(default=0.1, ge=0, le=0.5)
    """Largest shift either way, as a share of the input's side."""
    mixup_prob: Probability = 0.0
    """Chance that one more image is blended in at half strength."""
    mixup_scale_min: PositiveFloat = 0.5
    """Smallest zoom of that image."""
    mixup_scale_max: PositiveFloat = 1.5
    """Largest zoom of that image."""
    flip_prob: Probability = 0.5
    """Chance of a left-right flip. 0 if the class names say left or right, or are letters or digits."""
    vertical_flip_prob: Probability = 0.0
    """Chance of turning an image upside down by a flip. For images that have no up, as from a drone or a microscope."""
    quarter_turn_prob: Probability = 0.0
    """Chance of a quarter turn, either way. With this and both flips at 0.5, all eight orientations are as likely."""
    blur_prob: Probability = 0.0
    """Chance of a Gaussian blur."""
    blur_sigma: float = Field(default=1.5, gt=0, le=32)
    """The strongest blur, in pixels of the input."""
    oversample: Probability = 0.0
    """Show rare classes more often: an image weighs (the commonest class's boxes / its rarest's) to this power."""
    custom: NamedFunction | None = None
    """Your own augmentation, as FILE.py:FUNCTION or MODULE:FUNCTION. It is applied last, to every sample."""
    hue: float = Field(default=5.0, ge=0, le=90)
    """Largest hue shift, of 180. Hue, saturation and value are each shifted in half of the samples."""
    saturation: float = Field(default=30.0, ge=0, le=255)
    """Largest saturation shift, of 255."""
    value: float = Field(default=30.0, ge=0, le=255)
    """Largest brightness shift, of 255."""
    min_visibility: Probability = 0.2
    """A box is dropped when the frame leaves less than this share of it."""
    trim: bool = True
    """If every training image is wide, or every one tall, leave the padding out of training and the model's input."""
    multiscale_down: NonNegativeInt = 0
    """Every 10 steps the input gets a new size, up to this many times 32 px below image_size."""
    multiscale_up: NonNegativeInt = 0
    """The same, above image_size."""
    plain_epochs: NonNegativeFloat = 7.5
    """Length of the final phase, without mosaic, mixup or warp, and with the L1 loss. A quarter of the run."""


class OptimConfig(Group):
    name: Literal["muon", "adamw", "sgd"] = "muon"
    """The optimiser. muon updates dense filters with Muon and the rest with AdamW; sgd has Nesterov momentum."""
    lr: PositiveFloat = 3e-3
    """Peak learning rate. Less in a fine-tuning run of under 30 epochs."""
    backbone_lr_scale: NonNegativeFloat = 0.5
    """Multiplies the rate in the backbone."""
    class_lr_scale: NonNegativeFloat = 10.0
    """Multiplies the rate in the last layer of the class branch."""
    momentum: float = Field(default=0.9, gt=0, lt=1)
    """Momentum of Muon and SGD, and AdamW's first beta."""
    weight_decay: NonNegativeFloat = 0.1
    """On filters only, never on norms or biases. Less in a fine-tuning run of under 30 epochs."""
    max_grad_norm: NonNegativeFloat = 35.0
    """Longer gradients are cut to this, so that a batch without boxes cannot swamp the others. 0 turns it off."""
    warmup_steps: NonNegativeInt = 15
    """Steps over which the rate rises."""
    schedule: Literal["linear", "cosine"] = "linear"
    """linear: linear warm-up, flat to halfway, linear decay. cosine: quadratic warm-up, cosine to the plain phase."""
    final_lr_scale: Probability = 0.02
    """The rate at the end, as a share of the peak."""
    ema_decay: float = Field(default=0.0, ge=0, lt=1)
    """Decay of the weights' moving average, which is what is saved; 0 turns it off. finetune fits it to the run."""
    ema_ramp_steps: PositiveInt = 2000
    """The decay is scaled by 1 - exp(-step / this), so that early weights are soon forgotten."""
    accumulate: PositiveInt = 1
    """Split each worker's share of the batch into this many passes, to save memory. The batch stays the same."""
    freeze: Literal["none", "stem", "stage1", "stage2", "stage3", "backbone", "neck"] = "none"
    """Freeze the network up to and including this part. A fine-tuning run of under 19 epochs has stage1."""
    freeze_batch_norm: bool = False
    """Keep BatchNorm's statistics fixed everywhere."""


class EvaluateConfig(Group):
    every: PositiveInt = 3
    """Epochs between evaluations: a tenth of the run, up to 10. The last epoch is always evaluated."""
    patience: NonNegativeInt = 0
    """Stop after this many evaluations without a better AP. 0 never stops early."""
    score_threshold: float = Field(default=0.001, ge=0, lt=1)
    """Detections must score above this to be counted."""
    nms_iou: Probability = 0.65
    """Overlap above which NMS drops the weaker of two boxes of a class."""
    average_boxes: bool = True
    """Replace each box that NMS keeps by a weighted mean of those that overlap it. The model records this."""
    scorer: Scorer = "hotcoco"
    """Who computes the COCO metrics. They agree; pycocotools is the slower reference."""


class Config(Group):
    data: Annotated[Sources | None, SEVERAL_SOURCES] = None
    """One or more datasets, as exported or prepared; local or s3://. Without it, a small generated one is used."""
    model: SizeName = "nano"
    """Size of the network. Follows the weights, when they are a file or a model."""
    weights: Location = "coco"
    """Where to start: coco, none, a Megvii .pth, a model folder, or a models:/ or runs:/ URI."""
    image_size: ImageSize = 416
    """The input's longer side, a multiple of 32. By default it is fitted to the images and their objects."""
    tile: TileSide = 0
    """Train and predict on tiles of this many image pixels; 0 is none. By default, if objects are too small without."""
    epochs: PositiveInt = 30
    """Passes over the training split."""
    minutes: PositiveFloat | None = None
    """Train for this long in all, in place of --epochs. The schedule is fitted to the clock, and so is the batch."""
    latency_ms: PositiveFloat | None = None
    """Choose the input and the model so that an image takes at most this long, on one thread of this machine."""
    batch_size: PositiveInt = 16
    """Images in a step, over all workers; or auto, to fit it to the GPUs and the dataset."""
    workers: PositiveInt | None = None
    """DDP workers, or MIN:MAX to follow the cluster's size. By default, GPUs that get 8 images each, or 1 on CPU."""
    min_workers: PositiveInt | None = None
    """The fewest workers to go on with when nodes are lost: the MIN of --workers MIN:MAX."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Decides initial weights, sample order and augmentation."""
    name: Name | None = None
    """Name of the run and its folder. The same name continues an unfinished run."""
    register_as: Name | None = Field(default=None, alias="register")
    """Register the best model in MLflow under this name."""
    recipe: Literal["auto", "finetune", "scratch", "paper"] = "auto"
    """The source of every setting that you leave out. auto is finetune with weights, and scratch without."""
    storage: Location = Field(default_factory=default_storage)
    """Folder or s3:// address for checkpoints, prepared data and models. By default $OXHERD_STORAGE, or ./runs."""
    experiment: str = Field(default_factory=lambda: os.environ.get("MLFLOW_EXPERIMENT_NAME") or "oxherd", min_length=1)
    """The MLflow experiment. By default $MLFLOW_EXPERIMENT_NAME, or oxherd."""
    weights_mirror: Location | None = Field(default_factory=lambda: os.environ.get("OXHERD_WEIGHTS_MIRROR") or None)
    """URL of a folder holding yolox_nano.pth and its siblings, for --weights coco. Or set $OXHERD_WEIGHTS_MIRROR."""
    device: Device = Field(default_factory=lambda: os.environ.get("OXHERD_DEVICE") or "auto", validate_default=True)
    """auto uses GPUs if any is up; cuda waits for one on a cluster. By default $OXHERD_DEVICE, or auto."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """auto is bf16 on hardware that has it; otherwise fp16 with loss scaling on a GPU, and fp32 on a CPU."""
    compile: Literal["auto", "always", "never"] = "auto"
    """Whether to use torch.compile. auto does on a GPU, in a long run. With always, a failure is an error."""
    cuda_graphs: bool = True
    """On a GPU, record the step once for each shape of batch and replay it. Turn it off to debug a step."""
    image_cache: Probability = 0.25
    """Share of a node's memory that may hold the decoded training images, if they fit. 0 turns that off."""
    threads: PositiveInt | None = None
    """Threads that each worker computes with. By default the workers share the machine's cores."""
    loader_processes: NonNegativeInt | None = None
    """Processes that build batches for each worker; with 0 it builds them itself. By default, fitted to its cores."""
    log_every: PositiveInt = 10
    """Steps between logged losses."""
    checkpoint_minutes: PositiveFloat = 2.0
    """Time between checkpoints within an epoch. Each epoch also ends with one."""
    max_restarts: NonNegativeInt = 10
    """Lost workers are restarted, up to this many times in a row without reaching a new checkpoint."""
    outage_minutes: NonNegativeFloat = 10.0
    """How long to keep trying S3 during a run, and MLflow after it, before giving up."""

    dataset: DatasetConfig = DatasetConfig()
    assign: AssignConfig = AssignConfig()
    loss: LossConfig = LossConfig()
    augment: AugmentConfig = AugmentConfig()
    optim: OptimConfig = OptimConfig()
    evaluate: EvaluateConfig = EvaluateConfig()

    def divides_among(self, workers: int) -> bool:
        return self.batch_size % (workers * self.optim.accumulate) == 0

    def worker_counts(self) -> list[int]:
        """Those that the run may use, the fewest first."""
        most = self.workers or 1
        return list(filter(self.divides_among, range(self.min_workers or most, min(most, self.batch_size) + 1)))
