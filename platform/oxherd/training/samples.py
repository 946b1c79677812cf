"""What draws a job's samples: from whole images, or from tiles."""

from oxherd.data.dataset import Split
from oxherd.data.sampling.augment import Augmenter
from oxherd.data.sampling.order import SampleOrder
from oxherd.data.sampling.tiling import TileOrder
from oxherd.data.store.image_cache import ImageCache
from oxherd.data.store.tile_cache import TileCache
from oxherd.training.job import Job


def augmenter_for(job: Job, split: Split, share_of_memory: float) -> Augmenter:
    """`split` is the training split, or its first shards. Decoded images may take that share of the node's memory."""
    config, dataset, tiling = job.config, job.dataset, job.tiling
    settings, seed, side = config.augment, config.seed, config.image_size
    if not tiling:
        decoded = ImageCache.if_it_fits(dataset, side, share_of_memory)
        return Augmenter(SampleOrder(split, seed, settings.oversample), settings, seed, side, decoded)
    train = dataset.manifest.splits["train"]
    cache = TileCache.of(dataset, side, tiling.tile, tiling.decoded_bytes(train), share_of_memory)
    order = TileOrder(split, seed, settings, tiling, tiling.views_an_image(train), cache)
    return Augmenter(order, settings, seed, side)
