"""The commands, their arguments and their help."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import oxherd
from oxherd.cli import commands
from oxherd.cli.flags import SHORT_FLAGS, Parser, add_settings, is_list, is_switch
from oxherd.config import command_options as options
from oxherd.config.group import Group
from oxherd.config.keys import Settings, fields, flag_for
from oxherd.config.schema import Config
from oxherd.config.sweep_options import SweepOptions

MODEL = {"model": {"metavar": "MODEL", "help": "A model folder, a models:/ or runs:/ URI, or a .pth or .onnx file."}}
CONFIG_FILE = {"--config": {"metavar": "FILE", "help": "A YAML file of settings. Flags override its values."}}


@dataclass(frozen=True)
class Command:
    usage: str
    summary: str
    run: Callable[[Settings], commands.Result]
    schemas: list[type[Group]]
    examples: list[str]
    arguments: dict[str, dict[str, str]] = field(default_factory=dict)  # those that are not settings
    remark: str = ""


COMMANDS = {
    "prepare": Command(
        "SOURCE --out DIR",
        "Check a labelled dataset, and convert it to the format that training reads.",
        commands.prepare,
        [options.PrepareOptions],
        ["pets --out s3://ml/pets"],
        {"source": {"metavar": "SOURCE", "help": "The dataset's folder or its label file, local or on S3."}},
    ),
    "train": Command(
        "--data PATH",
        "Train a detector.",
        commands.train,
        [Config],
        ["--data pets", "--data pets --model s --epochs 50 --assign.center-radius 1.5 --register pets"],
        CONFIG_FILE,
        "Without --data, it runs a demo. The defaults in brackets are those of the finetune recipe.",
    ),
    "tune": Command(
        "--data PATH --trials N",
        "Search for better hyperparameters.",
        commands.tune,
        [SweepOptions, Config],
        ["--data pets --trials 20", "--data pets --trials 40 --space space.yaml --confirm 3 --register pets"],
        CONFIG_FILE,
        "Trial 0 is the baseline, with your settings unchanged. Repeat a command to continue its sweep.",
    ),
    "evaluate": Command(
        "MODEL --data PATH",
        "Evaluate a model with the COCO metrics.",
        commands.evaluate,
        [options.EvaluateOptions],
        ["models:/pets@champion --data pets --split test"],
        MODEL,
    ),
    "compare": Command(
        "A B --data PATH",
        "Tell whether model B is really better than model A.",
        commands.compare,
        [options.CompareOptions],
        ["models:/pets@champion models:/pets@challenger --data pets", "a.pth a.pth --data pets --image-size 416 320"],
        {"a": MODEL["model"] | {"metavar": "A"}, "b": {"metavar": "B", "help": "The model to compare with A."}},
        "Both are evaluated on the images that neither model was trained on.",
    ),
    "predict": Command(
        "MODEL INPUT --out DIR",
        "Find objects in images or videos.",
        commands.predict,
        [options.PredictOptions],
        ["models:/pets@champion photos/ clip.mp4 --out found --annotate"],
        MODEL | {"input": {"metavar": "INPUT", "nargs": "+", "help": "An image, video, folder, glob or s3:// prefix."}},
    ),
    "audit": Command(
        "MODEL --data PATH --out DIR",
        "List the likely errors in a dataset's labels.",
        commands.audit,
        [options.AuditOptions],
        ["models:/pets@champion --data pets --out audit"],
        MODEL,
        "You can use a model that was trained on those labels.",
    ),
    "label": Command(
        "MODEL INPUT --out DIR",
        "Pre-label images, for review in CVAT or Label Studio.",
        commands.label,
        [options.LabelOptions],
        ["models:/pets@champion photos/ --out batch2 --pick 50 --format label-studio"],
        MODEL | {"input": {"metavar": "INPUT", "nargs": "+", "help": "An image, folder, glob or s3:// prefix."}},
    ),
    "export": Command(
        "MODEL --out FILE",
        "Export a model to ONNX or another format.",
        commands.export,
        [options.ExportOptions],
        ["models:/pets@champion --out pets.onnx --nms", "models:/pets@champion --out pets.onnx --int8 --data pets"],
        {"model": {"metavar": "MODEL", "help": "A model folder, a models:/ or runs:/ URI, or a Megvii .pth."}},
    ),
    "benchmark": Command(
        "MODEL",
        "Measure a model's latency on this CPU, and its AP.",
        commands.benchmark,
        [options.BenchmarkOptions],
        ["pets.onnx", "models:/pets@champion --data pets --image-size 256 320 320x224 --backend onnxruntime openvino"],
        MODEL,
        "Latency is the time from one decoded image to its final boxes.",
    ),
    "ui": Command(
        "", "Open the MLflow UI for the runs in a storage folder.", commands.ui, [options.UiOptions], ["--port 5001"]
    ),
}

MODELS_COMMANDS = {
    "list": Command(
        "[NAME]",
        "Show the registered versions, with their aliases and scores.",
        commands.list_models,
        [options.StorageOptions],
        ["pets"],
        {"name": {"metavar": "NAME", "nargs": "?", "help": "Show only the versions of this model."}},
    ),
    "pull": Command(
        "NAME --out DIR",
        "Save a version as a model folder.",
        commands.pull,
        [options.PullOptions],
        ["pets --out pets-model"],
        {"model": {"metavar": "NAME", "help": "NAME/NUMBER or NAME@ALIAS. NAME alone means NAME@champion."}},
    ),
    "promote": Command(
        "NAME",
        "Make a version the champion, if it is significantly better than the current one.",
        commands.promote,
        [options.PromoteOptions],
        ["pets --split test", "pets --min-gain 0.01 --max-class-drop 0.05", "pets/2 --force"],
        {"model": {"metavar": "NAME", "help": "NAME/NUMBER or NAME@ALIAS. NAME alone means NAME@challenger."}},
    ),
}


def make_parser() -> Parser:
    parser = Parser(prog="oxherd", description="Train YOLOX object detectors on Ray, tracked in MLflow.")
    parser.add_argument("-h", "--help", action="help", help="Show this help. Each command also has its own --help.")
    parser.add_argument("--version", action="version", version=oxherd.__version__)
    choices = _add_commands(parser, COMMANDS)
    summary = "List, pull or promote registered models."
    models = choices.add_parser("models", help=summary, description=summary)
    models.add_argument("-h", "--help", action="help", help="Show this help.")
    _add_commands(models, MODELS_COMMANDS)
    schemas = {schema for command in (*COMMANDS.values(), *MODELS_COMMANDS.values()) for schema in command.schemas}
    parser.switches = {flag_for(key) for schema in schemas for key, info in fields(schema) if is_switch(info)}
    for name, command in (*COMMANDS.items(), ("models", MODELS_COMMANDS["promote"])):
        keys = [key for schema in command.schemas for key, info in fields(schema) if is_list(info)]
        parser.lists[name] = {flag for key in keys for flag in (flag_for(key), *SHORT_FLAGS.get(key, []))}
        parser.operands[name] = sum(not word.startswith("-") for word in command.arguments) + (name == "models")
    return parser


def _add_commands(parser: Parser, table: dict[str, Command]) -> Any:
    choices = parser.add_subparsers(prog=parser.prog, title="commands", required=True, metavar="COMMAND")
    for name, command in table.items():
        examples = "".join(f"\n  {parser.prog} {name} {example}" for example in command.examples)
        description = f"{command.summary} {command.remark}\n\nexamples:{examples}"
        sub = choices.add_parser(
            name, help=command.summary, description=description, usage=f"%(prog)s {command.usage} [flags]"
        )
        sub.set_defaults(run=command.run)
        common, more = add_settings(sub, *command.schemas)
        for argument, details in command.arguments.items():
            (common if argument.startswith("-") else sub).add_argument(argument, **details)  # type: ignore[arg-type]
        if command.run is not commands.ui:
            common.add_argument("--json", action="store_true", help="Print the result as JSON on the last line.")
        more.add_argument("--verbose", action="store_true", help="Show the logs of Ray and MLflow.")
        more.add_argument("-h", "--help", action="help", help="Show this help.")
    return choices
