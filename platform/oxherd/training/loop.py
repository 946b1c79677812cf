"""The training loop: a generator of events, which the caller may stop reading after any of them."""

from collections.abc import Iterator
from itertools import islice

from oxherd.data.augment import Augmenter
from oxherd.data.loader import Batch, load_batches
from oxherd.data.order import SampleOrder
from oxherd.files import write_atomically
from oxherd.inference.analysis import ANALYSIS_FILE, analyse
from oxherd.inference.detector import Detector
from oxherd.inference.evaluation import detect_in_split
from oxherd.inference.metrics import Scores
from oxherd.inference.model import save_model
from oxherd.training.checkpoint import restore_checkpoint, save_checkpoint
from oxherd.training.events import Evaluated, Event, Finished, Saved, Started, Stepped
from oxherd.training.meter import Meter
from oxherd.training.schedule import Schedule
from oxherd.training.state import State
from oxherd.training.step import Stepper
from oxherd.training.world import World


def train(state: State, world: World) -> Iterator[Event]:
    restore_checkpoint(state)
    config, progress = state.job.config, state.progress
    schedule = Schedule(config, len(state.job.dataset.split("train")))
    take_step = Stepper(state, world)
    batches = _batches(state, schedule, world)
    yield Started(progress.steps, schedule.steps)

    meter = Meter(state, schedule.steps)
    while progress.steps < schedule.steps and not _out_of_patience(state):
        step, done = progress.steps, progress.steps + 1
        with meter.waiting_for_data():
            passes = list(islice(batches, config.optim.accumulate))
        meter.add(take_step(passes, schedule.lr_scale(step), schedule.is_plain(step)))
        ends_epoch = schedule.ends_epoch(done)
        metrics = (
            meter.read(config.optim.lr * schedule.lr_scale(step)) if ends_epoch or done % config.log_every == 0 else {}
        )
        yield Stepped(done, schedule.epochs_after(step) + 1, ends_epoch, metrics)

        if schedule.ends_epoch(done, config.evaluate.every):
            with meter.paused():
                scores = evaluate(state, world)
                is_best = _keep_if_best(state, scores, world)
            yield Evaluated(done, schedule.epochs_after(done), scores, is_best)
        if ends_epoch:
            if world.is_leader:
                save_checkpoint(state)
            yield Saved(done)
    yield Finished(progress.steps, progress.train_seconds, stopped_early=progress.steps < schedule.steps)


def evaluate(state: State, world: World) -> Scores:
    """Each worker takes its share of the images, which may be none, and the leader scores them all."""
    dataset, settings = state.job.dataset, state.job.config.evaluate
    split, detector = dataset.split("val"), Detector(state.model(), world.device)
    rows = range(world.rank, len(split), world.size)
    shares = world.gather(list(detect_in_split(detector, split, dataset.classes, rows, settings.score_threshold)))
    scores = Scores({}, {})
    if world.is_leader:  # in the split's order, which is what breaks ties between equal scores
        images = [shares[row % world.size][row // world.size] for row in range(len(split))]
        analysis = analyse(images, dataset.classes, settings.scorer)
        write_atomically(state.job.folder / ANALYSIS_FILE, analysis.model_dump_json().encode())
        scores = analysis.scores
    return world.from_leader(scores)


def _batches(state: State, schedule: Schedule, world: World) -> Iterator[Batch]:
    config = state.job.config
    order = SampleOrder(state.job.dataset.split("train"), config.seed)
    steps = range(state.progress.steps, schedule.steps)
    return load_batches(
        Augmenter(order, config.augment, config.seed, config.image_size),
        (request for step in steps for request in schedule.requests(step, world.rank, world.size)),
        processes=config.loader_processes or 0,
        pin=world.device.type == "cuda",
    )


def _keep_if_best(state: State, scores: Scores, world: World) -> bool:
    progress = state.progress
    improved = scores.fitness > progress.best_fitness
    is_best = scores.fitness >= progress.best_fitness  # on a tie, as at AP 0, the later model has learnt more
    progress.evaluations_since_best = 0 if improved else progress.evaluations_since_best + 1
    if is_best:
        progress.best_fitness = scores.fitness
        if world.is_leader:
            save_model(state.model(scores), state.job.best)
            # The run's report is drawn from this, so the driver need not run the model over the split again.
            (state.job.folder / ANALYSIS_FILE).replace(state.job.best / ANALYSIS_FILE)
    return is_best


def _out_of_patience(state: State) -> bool:
    return 0 < state.job.config.evaluate.patience <= state.progress.evaluations_since_best
