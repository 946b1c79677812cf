"""pixeltable-yolox's model, loss, loader and recipe. Its own trainer needs CUDA, so this loop follows it."""

import random
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from yolox.config import YoloxConfig
from yolox.data import DataPrefetcher
from yolox.models import YoloxHead
from yolox.utils import ModelEMA, load_ckpt

from benchmarks.exported import write_coco
from benchmarks.sides import Setup
from benchmarks.stopwatch import time_loader, time_training
from benchmarks.workloads import CLASSES, time_megviis_loss
from oxherd.data.dataset import Dataset
from oxherd.data.sampling.augment import trimmed_shape
from oxherd.evaluation.metrics import score
from oxherd.evaluation.scoring import detect_in_split
from oxherd.model.detector import Detector
from oxherd.model.folder import Model, ModelInfo

Batch = tuple[torch.Tensor, torch.Tensor]


class Training:
    """Its defaults for the size, without multi-scale; on a GPU, with fp16 as its README advises."""

    def __init__(self, setup: Setup, scratch: Path, mixup: bool = True, is_trimmed: bool = False) -> None:
        for set_seed in (random.seed, np.random.seed, torch.manual_seed):
            set_seed(setup.seed)
        torch.backends.cudnn.benchmark = True
        self.dataset = Dataset.open(setup.data)
        self.config = config = YoloxConfig.get_named_config(f"yolox_{setup.model}")
        config.data_dir, config.data_num_workers = (
            str(write_coco(self.dataset, scratch / "coco")),
            setup.loader_processes,
        )
        config.num_classes, config.max_epoch, config.seed = len(self.dataset.classes), setup.epochs, setup.seed
        config.input_size = trimmed_shape(self.dataset.split("train").frame if is_trimmed else (1, 1), setup.image_size)
        # The default of 15 is for 300 epochs. It would spend half of a short run at the lowest learning rate.
        config.no_aug_epochs = min(config.no_aug_epochs, setup.epochs // 5)
        config.enable_mixup &= mixup
        if setup.cached:
            config.dataset = config.get_dataset(cache=True, cache_type="ram")
        self.network = config.get_model().to(setup.device)
        if setup.weights != "none":
            load_ckpt(self.network, torch.load(setup.weights, weights_only=True)["model"])
        self.optimizer, self.average = config.get_optimizer(setup.batch_size), ModelEMA(self.network, 0.9998)
        self.loader = config.get_data_loader(setup.batch_size, False, cache_img="ram" if setup.cached else None)
        self.scheduler = config.get_lr_scheduler(config.basic_lr_per_img * setup.batch_size, len(self.loader))
        self.on_gpu, self.steps = setup.device == "cuda", 0
        self.scaler = torch.amp.GradScaler(enabled=self.on_gpu)

    def batches(self) -> Iterator[Batch]:
        if not self.on_gpu:
            return ((images, targets) for images, targets, *_ in self.loader)
        return ((images.half(), targets.half()) for images, targets in iter(DataPrefetcher(self.loader).next, None))

    def step(self, batch: Batch) -> None:
        with torch.autocast("cuda", enabled=self.on_gpu):
            loss = self.network(*batch)["total_loss"]
        self.optimizer.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.average.update(self.network)
        self.steps += 1
        for group in self.optimizer.param_groups:
            group["lr"] = self.scheduler.update_lr(self.steps)


def accuracy(setup: Setup, scratch: Path) -> dict[str, float]:
    """Its best evaluation counts, as it does in its own trainer."""
    training = Training(setup, scratch, is_trimmed=True)
    config, batches, classes = training.config, training.batches(), training.dataset.classes
    info = ModelInfo(size=setup.model, classes=classes, category_ids=range(len(classes)), image_size=setup.image_size)
    split, best, seconds = training.dataset.split("val"), 0.0, 0.0
    for epoch in range(1, setup.epochs + 1):
        start = time.process_time()
        if plain := epoch >= setup.epochs - config.no_aug_epochs:
            training.loader.close_mosaic()
            training.network.head.use_l1 = True
        for _ in range(len(training.loader)):
            training.step(next(batches))
        seconds += time.process_time() - start
        if plain or epoch % config.eval_interval == 0:
            detector = Detector(Model(info, training.average.ema.state_dict()))
            images = list(detect_in_split(detector, split, classes, range(len(split)), 0.001))
            best = max(best, score(images, classes).metrics["AP"])
    return {"AP": best, "seconds": seconds}


def speed(setup: Setup, scratch: Path, mixup: bool = True) -> dict[str, float]:
    training = Training(setup, scratch, mixup)
    # Its cache is full from the start, and two more epochs of its float32 batches would take most of the time limit.
    return time_training(training.batches(), training.step, replace(setup, cached=False))


def loader(setup: Setup, scratch: Path) -> dict[str, float]:
    return time_loader(Training(setup, scratch).batches(), setup)


def loss(setup: Setup, scratch: Path) -> dict[str, float]:
    return time_megviis_loss(YoloxHead(CLASSES))
