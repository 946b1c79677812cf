"""The training loop: a generator of events. Closing it after any of them saves the state.

A checkpoint is taken before its step's evaluation, and a run that resumes there evaluates again. So a crash at any
point, even while the best model is half replaced, is repaired by resuming.
"""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice

from oxherd.errors import OxherdError
from oxherd.evaluation.analysis import Analysis, analyse
from oxherd.evaluation.scoring import detect_in_split
from oxherd.model.detector import Detector
from oxherd.model.devices import release_gpu_memory
from oxherd.notices import notify
from oxherd.storage.retries import waiting_out_outages
from oxherd.training.checkpoint import read_checkpoint, restore
from oxherd.training.clock import Clock
from oxherd.training.events import Evaluated, Event, Finished, Notice, Replanned, Started, Stepped
from oxherd.training.feed import training_batches
from oxherd.training.meter import Meter
from oxherd.training.saver import Saver
from oxherd.training.state import State
from oxherd.training.step import Stepper, stepper_for
from oxherd.training.world import World


def train(state: State, world: World) -> Generator[Event, None, None]:
    with waiting_out_outages(state.job.config.outage_minutes):
        yield from _resume(state, world)
    with (
        closing(Saver(state, world.is_leader)) as saver,
        waiting_out_outages(state.job.config.outage_minutes, saver.tell),
    ):
        try:
            with closing(stepper_for(state, world, saver.tell if world.is_leader else notify)) as take_step:
                yield from _steps(state, world, take_step, saver)
        except GeneratorExit:
            saver.checkpoint()
            list(saver.until_idle())
            raise
        saver.model(state.job.last)
        yield from saver.until_idle()
    progress = state.progress
    yield Finished(progress.steps, progress.train_seconds, stopped_early=progress.steps < state.schedule.steps)


def _steps(state: State, world: World, take_step: Stepper, saver: Saver) -> Iterator[Event]:
    config, schedule, progress = state.job.config, state.schedule, state.progress
    batches = training_batches(state, world)
    yield Started(progress.steps, schedule.steps, tuple(state.history))

    meter, clock = Meter(state, schedule.steps), Clock(state, world)
    while True:
        if progress.steps and schedule.ends_epoch(progress.steps, config.evaluate.every):
            with meter.paused(), clock.evaluating():
                yield from saver.require_checkpoint()
                yield _evaluate_and_keep_if_best(state, world, schedule.epochs_after(progress.steps), saver)
        if progress.steps == schedule.steps or 0 < config.evaluate.patience <= progress.evaluations_since_best:
            return

        step, done = progress.steps, progress.steps + 1
        with meter.waiting_for_data():
            passes = list(islice(batches, schedule.passes))
        meter.add(take_step(passes, schedule.lr_scale(step), schedule.is_plain(step)))
        ends_epoch = schedule.ends_epoch(done)
        is_logged = ends_epoch or done % config.log_every == 0 or clock.needs_a_reading()
        metrics = meter.read(config.optim.lr * schedule.lr_scale(step)) if is_logged else {}
        stepped = Stepped(done, schedule.epochs_after(step) + 1, metrics)
        if is_logged:
            state.history.append(stepped)
            if clock.replan():
                schedule = state.schedule
                yield Replanned(schedule.steps, schedule.epochs)
        yield stepped
        yield from saver.news()
        saver.offer_checkpoint(ends_epoch)


def evaluate(state: State, world: World) -> Analysis | None:
    """Each worker takes its share of the images, which may be none. The leader scores them all, and gets the result."""
    dataset, config = state.job.dataset, state.job.config
    split, detector = dataset.split("val"), Detector(state.model(), world.device)
    rows, threshold = range(world.rank, len(split), world.size), config.evaluate.score_threshold
    shares = world.gather(list(detect_in_split(detector, split, dataset.classes, rows, threshold)))
    if not world.is_leader:
        return None
    # In the split's order, which is what breaks ties between equal scores.
    images = [shares[row % world.size][row // world.size] for row in range(len(split))]
    return analyse(images, dataset.classes, config.evaluate.scorer)


def _resume(state: State, world: World) -> Iterator[Notice]:
    """The leader alone reads, so that all start from the same checkpoint and the storage serves it once."""
    job = state.job
    content, damaged = read_checkpoint(job.folder) if world.is_leader else (None, [])
    if content := world.from_leader(content):
        restore(state, content)
    elif job.parent and not job.pretrained:
        raise OxherdError(
            f"The run has no whole checkpoint left, so it needs {job.parent.reference} again. Restore it."
        )
    for name in damaged:
        yield Notice(f"The checkpoint {name} is damaged, so the run goes back to step {state.progress.steps}.")


def _evaluate_and_keep_if_best(state: State, world: World, epoch: int, saver: Saver) -> Evaluated:
    analysis, progress = evaluate(state, world), state.progress
    if state.job.placement.gpu_share < 1:
        release_gpu_memory()
    scores = world.from_leader(analysis.scores if analysis else None)
    assert scores
    improved = scores.fitness > progress.best_fitness
    is_best = scores.fitness >= progress.best_fitness  # on a tie, as at AP 0, the later model has learnt more
    progress.evaluations_since_best = 0 if improved else progress.evaluations_since_best + 1
    if is_best:
        progress.best_fitness = scores.fitness
        saver.model(state.job.best, analysis)
    state.history.append(evaluated := Evaluated(progress.steps, epoch, scores, is_best))
    return evaluated
