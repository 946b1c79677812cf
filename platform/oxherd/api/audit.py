"""`oxherd audit`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from oxherd.api.evaluate import with_range_of_data
from oxherd.api.load import pinned, runnable_model
from oxherd.api.prepare import open_data
from oxherd.config.command_options import AuditOptions
from oxherd.config.group import Data, title_of
from oxherd.config.keys import build, flatten
from oxherd.data.class_names import match_classes
from oxherd.data.dataset import Dataset, Split
from oxherd.errors import OxherdError
from oxherd.evaluation.audit_report import AuditedImage, findings_csv, findings_page
from oxherd.evaluation.label_errors import KINDS, LOWEST_SCORE, find_errors
from oxherd.evaluation.metrics import ScoredImage
from oxherd.evaluation.mirror_views import mean_of_views
from oxherd.evaluation.scoring import detect_in_split
from oxherd.evaluation.stored_model import detector_for, refuse_another_order
from oxherd.model.detector import Detector
from oxherd.storage import locations
from oxherd.storage.folders import Storage
from oxherd.storage.result_paths import local_path, require_free
from oxherd.terminal.console import progress_bar, spinner, warn


@dataclass(frozen=True)
class Audit:
    csv: str
    page: str
    images: int
    findings: int
    by_kind: dict[str, int]


def audit(model: str | Path, data: Data, out: str | Path, **settings: Any) -> Audit:
    """Rank the likely errors in a dataset's labels. The settings are the flags of `oxherd audit`."""
    options = with_range_of_data(build(AuditOptions, flatten({"data": data, "out": out, **settings})))
    table, page = (local_path(options.out) / f"findings.{suffix}" for suffix in ("csv", "html"))
    require_free(table, page, overwrite=options.overwrite)
    reference = pinned(str(model), options.storage)
    loaded = runnable_model(reference, options)
    storage = Storage.at(options.storage)
    dataset = open_data(options.data, storage, options.dataset, loaded.info.class_choice, loaded.info.classes)
    detector = detector_for(dataset, loaded, reference, options)
    known = set(match_classes(detector.info.learnt_classes, dataset.classes).values())
    if unknown := [name for label, name in enumerate(dataset.classes) if label not in known]:
        warn(
            f"The model has not learnt these classes, so their labels are not checked: {', '.join(map(repr, unknown))}."
        )
    splits = {name: dataset.split(name) for name in _labelled_splits(dataset, options)}
    places, images, mirrored = _detect_in_both_views(detector, splits, dataset.classes)
    with spinner("ranking"):
        refuse_another_order(loaded, reference, images, dataset.classes)
        findings = find_errors(mean_of_views(images, mirrored, len(dataset.classes)), known)
        title = f"Likely errors in the labels of {title_of(options.data)}"
        run = {"run": run_id} if (run_id := loaded.info.lineage.get("run_id")) else {}
        facts = {"model": reference, **run, "dataset": dataset.fingerprint[:12], "splits": ", ".join(splits)}
        locations.write(table, findings_csv(findings, places, dataset.classes))
        locations.write(page, findings_page(findings, options.crops, places, splits, dataset.classes, title, facts))
    kinds = Counter(finding.kind for finding in findings)
    return Audit(str(table), str(page), len(images), len(findings), {kind: kinds[kind] for kind in KINDS})


def _detect_in_both_views(
    detector: Detector, splits: Mapping[str, Split], classes: Sequence[str]
) -> tuple[list[AuditedImage], list[ScoredImage], list[ScoredImage]]:
    """Each image, what is found in it, and what is found in its mirror image."""
    lowest, total = max(LOWEST_SCORE, detector.lowest_threshold), 2 * sum(map(len, splits.values()))
    places, images, mirrored = [], list[ScoredImage](), list[ScoredImage]()
    with progress_bar("auditing") as bar:
        for (name, split), mirror in product(splits.items(), (False, True)):
            for row, image in enumerate(detect_in_split(detector, split, classes, range(len(split)), lowest, mirror)):
                (mirrored if mirror else images).append(image)
                if not mirror:
                    places.append(AuditedImage(name, row, split[row].file_name))
                bar.show(len(images) + len(mirrored), total)
    return places, images, mirrored


def _labelled_splits(dataset: Dataset, options: AuditOptions) -> list[str]:
    """A test split is often published with no labels, and every object in it would count as missing."""
    names = list(dataset.manifest.splits) if options.split == "all" else [dataset.split_name(options.split)]
    labelled = [name for name in names if dataset.manifest.splits[name].boxes]
    if not labelled:
        raise OxherdError(f"The {options.split} split has no labels to check. `oxherd label` proposes some.")
    for name in sorted(set(names).difference(labelled)):
        warn(f"The {name} split has no labels, and is left out.")
    return labelled
