"""A run as it goes: a bar on a terminal, an occasional plain line elsewhere, and one line for each evaluation."""

import shlex
import time
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from oxherd.config.group import each_of
from oxherd.config.handedness import handed_names
from oxherd.config.keys import without_secrets
from oxherd.config.schema import Config
from oxherd.model.folder import ModelInfo
from oxherd.storage.folders import Storage
from oxherd.storage.locations import Location
from oxherd.terminal.console import Bar, console, progress_bar, say, spinner, warn
from oxherd.text import counted, printable
from oxherd.training.events import Evaluated, Event, Finished, Notice, Replanned, Started, Stepped
from oxherd.training.job import Job
from oxherd.training.placement import Hardware, Placement, why_gpus_are_idle

SECONDS_BETWEEN_PLAIN_LINES = 30
MOST_NAMES_SHOWN = 4


def announce(job: Job, hardware: Hardware) -> None:
    config, dataset = job.config, job.dataset
    start = job.parent.reference if job.parent else "scratch"
    say(f"Run {config.name}: YOLOX-{config.model} from {start}, {config.recipe} recipe", "bold")
    say(
        f"{len(dataset.split('train'))} training and {len(dataset.split('val'))} validation images, "
        f"{counted(len(dataset.classes), 'class')}; {describe_input(config)}, batch {config.batch_size}, "
        f"{describe(job.placement)}; saving to {short_path(job.folder)}"
    )
    explain_defaults(job)
    if reason := why_gpus_are_idle(config, job.placement, hardware):
        say(reason)


def explain_defaults(job: Job) -> None:
    if job.why_tiles:
        say(
            f"The input is {job.input_shape} px, for tiles of {job.config.tile} px: {job.why_tiles}. "
            f"The model will run {job.inputs_an_image} times for an image. --tile 0 keeps images whole."
        )
    elif job.why_this_input:
        say(f"The input is {job.input_shape} px: {job.why_this_input}. --image-size sets another.")
    names = handed_names(job.dataset.classes)
    if names and job.dataset.manifest.has_class_names and not job.config.augment.flip_prob:
        say(
            f"Images are not flipped, because a mirror changes classes such as "
            f"{printable(', '.join(names[:MOST_NAMES_SHOWN]))}. --augment.flip-prob 0.5 flips them anyway."
        )


def describe_input(config: Config) -> str:
    return f"{config.image_size} px" + (f" on tiles of {config.tile} px" if config.tile else "")


def describe(placement: Placement) -> str:
    """On a CPU the threads change how sums round, and so a little of the result."""
    threads = f" with {counted(placement.threads, 'thread')}" if placement.device == "cpu" else ""
    return f"{placement.workers} x {placement.device}{threads}"


def conclude(job: Job, best: ModelInfo, registered: str | None, page: str | None) -> None:
    say(f"\nBest model: {_figures(best.metrics)}, at step {best.step}", "bold")
    show_next_steps(job, registered, page)


def show_next_steps(job: Job, registered: str | None, page: str | None, *more_commands: list[str]) -> None:
    """`page` is the address of the runs, if an MLflow server has them."""
    storage, model = Storage.at(job.config.storage), short_path(job.best)
    flag = [] if storage == Storage.at(None) else ["--storage", job.config.storage]
    data = each_of(without_secrets(job.config.data or short_path(storage.demo_source)))
    say(f"Model: {model}" + (f", registered as {registered}" if registered else ""))
    say("Next:", "bold")
    evaluate = ["oxherd", "evaluate", model, "--data", *data, *job.config.dataset.reading_flags()]
    say(f"  open {page}" if page else "  " + shlex.join(["oxherd", "ui", *flag]))
    for command in (evaluate, *more_commands):
        say("  " + shlex.join([*command, *flag]))
    say(f"  in Python: oxherd.load({model!r}).predict(['image.jpg'])")


def short_path(location: Location) -> str:
    return str(location).removeprefix(f"{Path.cwd()}/")


def _figures(metrics: dict[str, float]) -> str:
    return "  ".join(f"{name} {metrics[name]:.3f}" for name in ("AP", "AP50", "AP_dense") if name in metrics)


class TrainingView:
    _bar: Bar

    def __init__(self, config: Config) -> None:
        self._epochs, self._drawn = config.epochs, ExitStack()
        self._drawn.enter_context(spinner("starting"))
        self.started = Started(0, 0)
        self.first_step: int | None = None  # where this command began, before any restart
        self._started_at = self._spoke_at = time.monotonic()
        self._detail = ""

    def show(self, event: Event) -> None:
        match event:
            case Started():
                self.started = event
                self.first_step = event.step if self.first_step is None else self.first_step
                self._started_at = self._spoke_at = time.monotonic()
                self._drawn.close()
                self._bar = self._drawn.enter_context(progress_bar("training"))
                self._bar.restart_at(event.step, event.total_steps)
                if event.step:
                    say(f"Continuing from step {event.step} of {event.total_steps}.")
            case Replanned():
                self.started, self._epochs = replace(self.started, total_steps=event.total_steps), event.epochs
            case Stepped():
                self._show_step(event)
            case Evaluated():
                figures = _figures(event.scores.metrics)
                line = f"{self._epoch(event.epoch)}  {figures}  {self._detail}"
                if event.is_best:
                    self._say(f"{line}  best", "green")
                else:
                    self._say(line)
            case Notice():
                warn(event.text)
            case Finished(stopped_early=True):
                say("Stopped early: the validation AP is no longer rising.")

    def close(self) -> None:
        self._drawn.close()

    def _show_step(self, event: Stepped) -> None:
        if metrics := event.metrics:
            self._detail = f"loss {metrics['loss/total']:.2f}  {metrics['speed/images_per_second']:.0f} images/s"
            if skipped := metrics["train/skipped_steps"]:
                self._detail += f"  {skipped:.0f} non-finite steps skipped"
        total = self.started.total_steps
        self._bar.show(event.step, total, self._epoch(event.epoch), self._detail)
        if not console.is_terminal and time.monotonic() - self._spoke_at > SECONDS_BETWEEN_PLAIN_LINES:
            seconds_a_step = (time.monotonic() - self._started_at) / (event.step - self.started.step)
            eta = timedelta(seconds=round(seconds_a_step * (total - event.step)))
            self._say(f"{self._epoch(event.epoch)}  step {event.step}/{total}  {self._detail}  ETA {eta}")

    def _epoch(self, epoch: int) -> str:
        return f"epoch {epoch:>{len(str(self._epochs))}}/{self._epochs}"

    def _say(self, line: str, style: str | None = None) -> None:
        say(line, style)
        self._spoke_at = time.monotonic()
