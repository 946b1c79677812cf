"""Flags in, one library call, output out. A verb imports what it needs only when it runs, so `--help` is instant."""

import json
import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import oxherd
from oxherd.cli.flags import Parser, add_settings, split_arguments
from oxherd.config.keys import Settings, build
from oxherd.config.schema import Config
from oxherd.config.storage import Storage
from oxherd.config.sweep import SweepOptions
from oxherd.config.verbs import (
    EvaluateOptions,
    ExportOptions,
    PredictOptions,
    PrepareOptions,
    PromoteOptions,
    PullOptions,
    StorageOptions,
    UiOptions,
)
from oxherd.errors import OxherdError

Result = dict[str, Any]  # what --json prints

MODEL_HELP = "A model folder, a models:/ or runs:/ URI, a Megvii .pth, or an exported .onnx."

TRAIN_EXAMPLES = """examples:
  oxherd train                       the demo: generated shapes, from scratch
  oxherd train --data my-dataset     fine-tune the COCO weights
  oxherd train --data my-dataset --model s --epochs 50 --assign.center-radius 1.5 --register my-detector

Defaults, then the recipe, then --config, then flags. The defaults shown are the finetune recipe's."""

TUNE_EXAMPLES = """examples:
  oxherd tune --data my-dataset --trials 20
  oxherd tune --data my-dataset --trials 40 --space pipelines/spaces/assignment.yaml --confirm 3 --register my-detector

Trial 0 is the unchanged config. Repeating a command continues its sweep."""


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        given = split_arguments(_parser(), arguments)
        run: Callable[[Settings], Result] = given.pop("run")
        as_json = given.pop("json", False)
        if given.pop("verbose", False):
            logging.basicConfig()
            logging.getLogger("oxherd").setLevel(logging.DEBUG)
        result = run(given)
    except OxherdError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt as interrupt:
        print(" ".join(["Interrupted.", *interrupt.args]), file=sys.stderr)
        sys.exit(130)
    if as_json:
        print(json.dumps(result))


def _parser() -> Parser:
    parser = Parser(prog="oxherd", description="Train YOLOX object detectors on Ray, tracked in MLflow.")
    parser.add_argument("--version", action="version", version=oxherd.__version__)
    verbs = parser.add_subparsers(prog="oxherd", required=True, metavar="VERB")

    verb = partial(_add_verb, verbs)

    prepare = verb(
        "prepare", _prepare, "SOURCE --out DIR [flags]", "Turn a labelled dataset into Arrow shards and a report."
    )
    prepare.add_argument("source", metavar="SOURCE", help="The dataset's folder or its label file; local or s3://.")
    add_settings(prepare, PrepareOptions)

    train = verb("train", _train, "--data PATH [flags]", "Train a detector.", TRAIN_EXAMPLES)
    train.add_argument("--config", metavar="FILE", help="A YAML file of settings.")
    add_settings(train, Config)

    tune = verb("tune", _tune, "--data PATH --trials N [flags]", "Search for better settings.", TUNE_EXAMPLES)
    add_settings(tune, SweepOptions)
    tune.add_argument("--config", metavar="FILE", help="A YAML file of settings for the baseline.")
    add_settings(tune, Config)

    evaluate = verb("evaluate", _evaluate, "MODEL --data PATH [flags]", "Score a model with the COCO metrics.")
    evaluate.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_settings(evaluate, EvaluateOptions)

    predict = verb("predict", _predict, "MODEL INPUT --out DIR [flags]", "Find objects in images or videos.")
    predict.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    predict.add_argument("input", metavar="INPUT", nargs="+", help="An image, video, folder, glob or s3:// prefix.")
    add_settings(predict, PredictOptions)

    export = verb("export", _export, "MODEL --out FILE [flags]", "Write a model for ONNX or another runtime.")
    export.add_argument("model", metavar="MODEL", help="A model folder, a models:/ or runs:/ URI, or a Megvii .pth.")
    add_settings(export, ExportOptions)

    summary = "List, pull or promote registered models."
    _add_models_verbs(verbs.add_parser("models", help=summary, description=summary))

    add_settings(verb("ui", _ui, "[flags]", "Open the MLflow UI on this storage."), UiOptions)
    return parser


def _add_models_verbs(parser: Parser) -> None:
    verb = partial(_add_verb, parser.add_subparsers(prog="oxherd models", required=True, metavar="list|pull|promote"))

    listing = verb("list", _list, "[NAME] [flags]", "Show the registered versions, with their aliases and scores.")
    listing.add_argument("name", metavar="NAME", nargs="?", help="Only this model's.")
    add_settings(listing, StorageOptions)

    pull = verb("pull", _pull, "NAME --out DIR [flags]", "Save a version as a model folder.")
    pull.add_argument("model", metavar="NAME", help="NAME for its champion, NAME/NUMBER or NAME@ALIAS.")
    add_settings(pull, PullOptions)

    promote = verb("promote", _promote, "NAME [flags]", "Make a version the champion, if it scores higher.")
    promote.add_argument("model", metavar="NAME", help="NAME for its challenger, NAME/NUMBER or NAME@ALIAS.")
    add_settings(promote, PromoteOptions)


def _add_verb(
    verbs: Any, name: str, run: Callable[[Settings], Result], usage: str, summary: str, epilog: str = ""
) -> Parser:
    sub: Parser = verbs.add_parser(name, help=summary, description=summary, usage=f"%(prog)s {usage}", epilog=epilog)
    sub.set_defaults(run=run)
    sub.add_argument("--json", action="store_true", help="End stdout with the result, as one JSON object.")
    sub.add_argument("--verbose", action="store_true", help="Show the logs of Ray and MLflow.")
    return sub


def _prepare(settings: Settings) -> Result:
    from oxherd.data.report import terminal_report
    from oxherd.terminal.console import console

    dataset = oxherd.prepare(**settings)
    console.print(terminal_report(dataset))
    return dataset.summary()


def _train(settings: Settings) -> Result:
    from oxherd.config.resolve import chosen_settings, resolve

    file = settings.pop("config", None)
    resolve(chosen_settings(file, settings))  # a typo should not have to wait for torch, Ray and MLflow to load
    return asdict(oxherd.train(config=file, **settings))


def _tune(settings: Settings) -> Result:
    return asdict(oxherd.tune(**settings))


def _evaluate(settings: Settings) -> Result:
    from oxherd.terminal.scores import print_scores

    scores = oxherd.evaluate(**settings)
    print_scores(scores)
    return asdict(scores)


def _predict(settings: Settings) -> Result:
    from oxherd.terminal.models import print_prediction

    print_prediction(result := oxherd.predict(**settings))
    return asdict(result)


def _export(settings: Settings) -> Result:
    result = oxherd.export(**settings)
    print(f"{result.path} ({result.bytes / 1e6:.1f} MB, {result.image_size} px) gives the same answers as the model.")
    return asdict(result)


def _list(settings: Settings) -> Result:
    from oxherd.terminal.models import print_versions

    print_versions(versions := oxherd.models.versions(**settings))
    return {"versions": [asdict(version) for version in versions]}


def _pull(settings: Settings) -> Result:
    result = oxherd.models.pull(**settings)
    print(f"{result.uri} is in {result.model}")
    return asdict(result)


def _promote(settings: Settings) -> Result:
    from oxherd.terminal.models import print_promotion

    print_promotion(result := oxherd.models.promote(**settings))
    return asdict(result)


def _ui(settings: Settings) -> Result:
    from oxherd.tracking.ui import serve_ui

    options = build(UiOptions, settings)
    serve_ui(Storage.at(options.storage), options.port)
