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
    """Which grid cells SimOTA may assign to a box. With box_and_center, a cell must be inside the box and near its
    centre. With center, it must only be near the centre."""
    center_radius: PositiveFloat = 2.5
    """The largest distance from a box's centre, in strides, that counts as near. With the center rule, the default is
    1.5."""
    iou_weight: NonNegativeFloat = 3.0
    """The weight of the IoU cost in SimOTA, relative to the classification cost. The paper calls it λ."""
    top_k: PositiveInt = 10
    """The number of cells that SimOTA assigns to a box is the sum of its highest IoUs. This is how many IoUs it adds
    up."""


class LossConfig(Group):
    box_weight: NonNegativeFloat = 5.0
    """The weight of the IoU loss. The paper calls it λ."""
    l1_weight: NonNegativeFloat = 1.0
    """The weight of the L1 loss, which is used only in the last epochs (see augment.plain_epochs)."""
    ignore_crowds: bool = True
    """Leave grid cells on a crowd or a difficult object out of the loss, unless they are assigned to a box. If false,
    they are trained as background."""


class AugmentConfig(Group):
    mosaic_prob: Probability = 1.0
    """The probability that a sample is a mosaic of four images. The default is lower when fine-tuning for fewer than 30
    epochs."""
    aim_prob: Probability = 0.0
    """The probability that a mosaic shows the parts of its images that have objects, instead of their corners."""
    affine_prob: Probability = 1.0
    """The probability that a sample which is not a mosaic is scaled, rotated, sheared and shifted. A mosaic always gets
    these changes."""
    scale_min: PositiveFloat = 0.7
    """The smallest zoom factor. At a factor of 1, an image just fits the input."""
    scale_max: PositiveFloat = 1.3
    """The largest zoom factor."""
    rotation: float = Field(default=0.0, ge=0, le=180)
    """The largest rotation in each direction, in degrees."""
    shear: float = Field(default=0.0, ge=0, le=30)
    """The largest shear in each direction, in degrees."""
    translate: float = Field(default=0.1, ge=0, le=0.5)
    """The largest shift in each direction, as a fraction of the input size."""
    mixup_prob: Probability = 0.0
    """The probability of mixup, which blends a second image into the sample with equal weight."""
    mixup_scale_min: PositiveFloat = 0.5
    """The smallest zoom factor of the image that mixup adds."""
    mixup_scale_max: PositiveFloat = 1.5
    """The largest zoom factor of the image that mixup adds."""
    flip_prob: Probability = 0.5
    """The probability of a horizontal flip. The default is 0 if the class names say left or right, or if they are
    letters or digits."""
    vertical_flip_prob: Probability = 0.0
    """The probability of a vertical flip. Use it for images that have no fixed top and bottom, such as those from a
    drone or a microscope."""
    quarter_turn_prob: Probability = 0.0
    """The probability of a rotation by 90 degrees, in either direction. If this and both flips are 0.5, all eight
    orientations are equally likely."""
    blur_prob: Probability = 0.0
    """The probability of a Gaussian blur."""
    blur_sigma: float = Field(default=1.5, gt=0, le=32)
    """The largest standard deviation of the blur, in pixels of the input."""
    oversample: Probability = 0.0
    """Show images with rare classes more often. An image's weight is (boxes of the most common class / boxes of the
    image's rarest class) to this power, and at most 10. 0 turns it off. The finetune recipe uses 0.5."""
    custom: NamedFunction | None = None
    """Your own augmentation function, as FILE.py:FUNCTION or MODULE:FUNCTION. It is applied to every sample, after the
    built-in augmentation."""
    hue: float = Field(default=5.0, ge=0, le=90)
    """The largest shift of the hue, on a scale from 0 to 180. Hue, saturation and value are each shifted in half of the
    samples."""
    saturation: float = Field(default=30.0, ge=0, le=255)
    """The largest shift of the saturation, on a scale from 0 to 255."""
    value: float = Field(default=30.0, ge=0, le=255)
    """The largest shift of the brightness, on a scale from 0 to 255."""
    min_visibility: Probability = 0.2
    """A box is dropped if less than this fraction of it is still visible after cropping."""
    trim: bool = True
    """Use a rectangular input, with less padding, if all training images are landscape or all are portrait. If false,
    the input is square."""
    multiscale_down: NonNegativeInt = 0
    """Multi-scale training picks a new input size every 10 steps. The smallest size is image_size minus this number
    times 32 px."""
    multiscale_up: NonNegativeInt = 0
    """The largest size in multi-scale training is image_size plus this number times 32 px."""
    plain_epochs: NonNegativeFloat = 7.5
    """The number of epochs at the end of the run that use no mosaic, mixup, blur or affine transform, and that add
    the L1 loss. By default, a quarter of the run."""


class OptimConfig(Group):
    name: Literal["muon", "adamw", "sgd"] = "muon"
    """The optimiser. muon uses Muon for the dense convolution filters and AdamW for all other weights. sgd uses
    Nesterov momentum."""
    lr: PositiveFloat = 3e-3
    """The peak learning rate. The default is lower when fine-tuning for fewer than 30 epochs."""
    backbone_lr_scale: NonNegativeFloat = 0.5
    """The learning rate of the backbone is multiplied by this."""
    class_lr_scale: NonNegativeFloat = 10.0
    """The learning rate of the last classification layer is multiplied by this."""
    momentum: float = Field(default=0.9, gt=0, lt=1)
    """The momentum of Muon and SGD. It is also beta1 of AdamW."""
    weight_decay: NonNegativeFloat = 0.1
    """The weight decay of the convolution filters. BatchNorm weights and biases have none. The default is lower when
    fine-tuning for fewer than 30 epochs."""
    max_grad_norm: NonNegativeFloat = 35.0
    """The gradient is clipped to this norm, so that a batch without boxes cannot outweigh the other batches. 0 turns
    clipping off."""
    warmup_steps: NonNegativeInt = 15
    """The number of steps in which the learning rate rises to its peak."""
    schedule: Literal["linear", "cosine"] = "linear"
    """The learning rate schedule. linear warms up linearly, stays constant until half of the run, and then decays
    linearly. cosine warms up quadratically, and then decays until augment.plain_epochs begin."""
    final_lr_scale: Probability = 0.02
    """The final learning rate, as a fraction of the peak."""
    ema_decay: float = Field(default=0.0, ge=0, lt=1)
    """The decay of the exponential moving average (EMA) of the weights. The saved model has the averaged weights. 0
    turns EMA off. The finetune recipe sets it from the length of the run."""
    ema_ramp_steps: PositiveInt = 2000
    """The EMA decay is multiplied by 1 - exp(-step / this number), so that the earliest weights have little effect."""
    accumulate: PositiveInt = 1
    """Gradient accumulation: each worker splits its part of the batch into this many micro-batches, to save memory. The
    batch size stays the same."""
    freeze: Literal["none", "stem", "stage1", "stage2", "stage3", "backbone", "neck"] = "none"
    """Freeze the network up to and including this part. The default is stage1 when fine-tuning for fewer than 19
    epochs."""
    freeze_batch_norm: bool = False
    """Do not update the running statistics of any BatchNorm layer."""


class EvaluateConfig(Group):
    every: PositiveInt = 3
    """The number of epochs between evaluations. By default, a tenth of the run, and at most 10. The last epoch is
    always evaluated."""
    patience: NonNegativeInt = 0
    """Stop after this many evaluations without a better AP. 0 turns early stopping off."""
    score_threshold: float = Field(default=0.001, ge=0, lt=1)
    """Only detections with a score above this are counted."""
    nms_iou: Probability = 0.65
    """If two boxes of one class have an IoU above this, NMS removes the one with the lower score."""
    average_boxes: bool = True
    """Replace each box that NMS keeps by a weighted mean of the boxes that overlap it. The model stores this choice."""
    scorer: Scorer = "hotcoco"
    """The library that computes the COCO metrics. Both give the same results. pycocotools is the slower reference."""


class Config(Group):
    data: Annotated[Sources | None, SEVERAL_SOURCES] = None
    """One or more datasets, each in a local folder or at an s3:// address. Each is the export of a labelling tool or
    the output of `oxherd prepare`. By default, a small generated dataset is used."""
    model: SizeName = "nano"
    """The size of the network. If the weights are a file or a trained model, their size is used."""
    weights: Location = "coco"
    """The starting weights: coco, none, a .pth checkpoint in Megvii's format, a model folder, or a models:/ or runs:/
    URI."""
    image_size: ImageSize = 416
    """The longer side of the input, a multiple of 32. By default, it is chosen from the sizes of the images and of
    their objects."""
    tile: TileSide = 0
    """Cut images into tiles with this many pixels on the longer side, in training and prediction. 0 turns tiles off. By
    default, tiles are used if the objects would otherwise be too small."""
    epochs: PositiveInt = 30
    """The number of epochs to train for."""
    minutes: PositiveFloat | None = None
    """The total time to train for, instead of --epochs. The learning rate schedule and the batch size are fitted to
    this time."""
    latency_ms: PositiveFloat | None = None
    """Choose the input size and the model so that one image takes at most this many milliseconds, on one thread of this
    machine."""
    batch_size: PositiveInt = 16
    """The number of images in a step, summed over all workers. auto chooses it from the GPU memory and the size of the
    dataset."""
    workers: PositiveInt | None = None
    """The number of data-parallel workers, or MIN:MAX for elastic training. By default, as many GPUs as can get at
    least 8 images of the batch each, or one worker if there is no GPU."""
    min_workers: PositiveInt | None = None
    """The smallest number of workers that training continues with when nodes are lost. It is the MIN of --workers
    MIN:MAX."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """The random seed for the initial weights, the order of the samples and the augmentation."""
    name: Name | None = None
    """The name of the run and of its folder. Give the same name again to resume an unfinished run."""
    register_as: Name | None = Field(default=None, alias="register")
    """Register the best model in MLflow under this name."""
    recipe: Literal["auto", "finetune", "scratch", "paper"] = "auto"
    """The set of defaults for all settings that you do not give. auto means finetune if there are starting weights, and
    scratch if there are none."""
    storage: Location = Field(default_factory=default_storage)
    """The folder or s3:// address for checkpoints, prepared data and models. By default, $OXHERD_STORAGE or ./runs."""
    experiment: str = Field(default_factory=lambda: os.environ.get("MLFLOW_EXPERIMENT_NAME") or "oxherd", min_length=1)
    """The name of the MLflow experiment. By default, $MLFLOW_EXPERIMENT_NAME or oxherd."""
    weights_mirror: Location | None = Field(default_factory=lambda: os.environ.get("OXHERD_WEIGHTS_MIRROR") or None)
    """The URL of a folder from which --weights coco downloads yolox_nano.pth and the other sizes. You can also set
    $OXHERD_WEIGHTS_MIRROR."""
    device: Device = Field(default_factory=lambda: os.environ.get("OXHERD_DEVICE") or "auto", validate_default=True)
    """auto uses GPUs if any is available now. On a cluster, cuda waits for a node with a GPU. By default,
    $OXHERD_DEVICE or auto."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """auto uses bf16 if the hardware supports it. Otherwise it uses fp16 with loss scaling on a GPU, and fp32 on a
    CPU."""
    compile: Literal["auto", "always", "never"] = "auto"
    """Whether to use torch.compile. auto uses it for long runs on a GPU. With always, the run stops if compiling
    fails."""
    cuda_graphs: bool = True
    """On a GPU, record the training step as a CUDA graph for each batch shape, and replay it. Turn this off to debug a
    step."""
    image_cache: Probability = 0.25
    """The fraction of a node's memory that may be used to cache the decoded training images. The cache is used only
    if the images fit. 0 turns it off."""
    threads: PositiveInt | None = None
    """The number of CPU threads for each worker. By default, the machine's cores are divided among the workers."""
    loader_processes: NonNegativeInt | None = None
    """The number of data loader processes for each worker. With 0, the worker loads its own batches. The default
    depends on the number of cores."""
    log_every: PositiveInt = 10
    """Log the losses once in this many steps."""
    checkpoint_minutes: PositiveFloat = 2.0
    """The minutes between checkpoints within an epoch. A checkpoint is also saved at the end of each epoch."""
    max_restarts: NonNegativeInt = 10
    """How many times in a row lost workers are restarted. The count starts again at each new checkpoint."""
    outage_minutes: NonNegativeFloat = 10.0
    """How many minutes to keep retrying S3 during a run, and MLflow at the end of a run, when they cannot be
    reached."""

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
