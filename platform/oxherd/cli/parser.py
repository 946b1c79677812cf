"""The verbs, their arguments and their help."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import oxherd
from oxherd.cli import commands as verbs
from oxherd.cli.flags import Parser, add_settings
from oxherd.config import command_options as options
from oxherd.config.group import Group
from oxherd.config.keys import Settings, fields, flag_for
from oxherd.config.schema import Config
from oxherd.config.sweep_options import SweepOptions

MODEL = {"model": {"metavar": "MODEL", "help": "A model folder, a models:/ or runs:/ URI, a .pth or an .onnx."}}
CONFIG_FILE = {"--config": {"metavar": "FILE", "help": "A YAML file of settings, which flags override."}}


@dataclass(frozen=True)
class Verb:
    usage: str
    summary: str
    run: Callable[[Settings], verbs.Result]
    schemas: list[type[Group]]
    examples: list[str]
    arguments: dict[str, dict[str, str]] = field(default_factory=dict)  # those that are not settings
    remark: str = ""


VERBS = {
    "prepare": Verb(
        "SOURCE --out DIR",
        "Turn a labelled dataset into Arrow shards and a report.",
        verbs.prepare,
        [options.PrepareOptions],
        ["pets --out s3://ml/pets"],
        {"source": {"metavar": "SOURCE", "help": "The dataset's folder or its label file; local or s3://."}},
    ),
    "train": Verb(
        "--data PATH",
        "Train a detector.",
        verbs.train,
        [Config],
        ["--data pets", "--data pets --model s --epochs 50 --assign.center-radius 1.5 --register pets"],
        CONFIG_FILE,
        "Without --data it runs a demo. The defaults, in brackets, are the finetune recipe's.",
    ),
    "tune": Verb(
        "--data PATH --trials N",
        "Search for better settings.",
        verbs.tune,
        [SweepOptions, Config],
        ["--data pets --trials 20", "--data pets --trials 40 --space space.yaml --confirm 3 --register pets"],
        CONFIG_FILE,
        "Trial 0 is the unchanged config. Repeating a command continues its sweep.",
    ),
    "evaluate": Verb(
        "MODEL --data PATH",
        "Score a model with the COCO metrics.",
        verbs.evaluate,
        [options.EvaluateOptions],
        ["models:/pets@champion --data pets --split test"],
        MODEL,
    ),
    "predict": Verb(
        "MODEL INPUT --out DIR",
        "Find objects in images or videos.",
        verbs.predict,
        [options.PredictOptions],
        ["models:/pets@champion photos/ clip.mp4 --out found --annotate"],
        MODEL | {"input": {"metavar": "INPUT", "nargs": "+", "help": "An image, video, folder, glob or s3:// prefix."}},
    ),
    "export": Verb(
        "MODEL --out FILE",
        "Write a model for ONNX or another runtime.",
        verbs.export,
        [options.ExportOptions],
        ["models:/pets@champion --out pets.onnx --nms"],
        {"model": {"metavar": "MODEL", "help": "A model folder, a models:/ or runs:/ URI, or a Megvii .pth."}},
    ),
    "ui": Verb("", "Open the MLflow UI on this storage.", verbs.ui, [options.UiOptions], ["--port 5001"]),
}

MODELS_VERBS = {
    "list": Verb(
        "[NAME]",
        "Show the registered versions, with their aliases and scores.",
        verbs.list_models,
        [options.StorageOptions],
        ["pets"],
        {"name": {"metavar": "NAME", "nargs": "?", "help": "Only this model's."}},
    ),
    "pull": Verb(
        "NAME --out DIR",
        "Save a version as a model folder.",
        verbs.pull,
        [options.PullOptions],
        ["pets --out pets-model"],
        {"model": {"metavar": "NAME", "help": "NAME for its champion, NAME/NUMBER or NAME@ALIAS."}},
    ),
    "promote": Verb(
        "NAME",
        "Make a version the champion, if it scores higher.",
        verbs.promote,
        [options.PromoteOptions],
        ["pets --split test", "pets/2 --force"],
        {"model": {"metavar": "NAME", "help": "NAME for its challenger, NAME/NUMBER or NAME@ALIAS."}},
    ),
}


def make_parser() -> Parser:
    parser = Parser(prog="oxherd", description="Train YOLOX object detectors on Ray, tracked in MLflow.")
    parser.add_argument("-h", "--help", action="help", help="Show this. Each verb has its own.")
    parser.add_argument("--version", action="version", version=oxherd.__version__)
    choices = _add_verbs(parser, VERBS)
    summary = "List, pull or promote registered models."
    models = choices.add_parser("models", help=summary, description=summary)
    models.add_argument("-h", "--help", action="help", help="Show this.")
    _add_verbs(models, MODELS_VERBS)
    schemas = {schema for verb in (*VERBS.values(), *MODELS_VERBS.values()) for schema in verb.schemas}
    parser.switches = {flag_for(key) for schema in schemas for key, info in fields(schema) if info.annotation is bool}
    return parser


def _add_verbs(parser: Parser, table: dict[str, Verb]) -> Any:
    choices = parser.add_subparsers(prog=parser.prog, title="verbs", required=True, metavar="VERB")
    for name, verb in table.items():
        examples = "".join(f"\n  {parser.prog} {name} {example}" for example in verb.examples)
        description = f"{verb.summary} {verb.remark}\n\nexamples:{examples}"
        sub = choices.add_parser(
            name, help=verb.summary, description=description, usage=f"%(prog)s {verb.usage} [flags]"
        )
        sub.set_defaults(run=verb.run)
        common, more = add_settings(sub, *verb.schemas)
        for argument, details in verb.arguments.items():
            (common if argument.startswith("-") else sub).add_argument(argument, **details)  # type: ignore[arg-type]
        if verb.run is not verbs.ui:
            common.add_argument("--json", action="store_true", help="End stdout with the result, as one JSON object.")
        more.add_argument("--verbose", action="store_true", help="Show the logs of Ray and MLflow.")
        more.add_argument("-h", "--help", action="help", help="Show this.")
    return choices
