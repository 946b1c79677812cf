"""The classes of a checkpoint that has no names for them. Whatever is assumed is said."""

from collections.abc import Sequence
from dataclasses import replace

from oxherd.config.class_options import ClassChoice
from oxherd.data.class_choice import renamed
from oxherd.data.class_names import match_classes
from oxherd.model.coco_classes import COCO_CLASSES
from oxherd.model.folder import Model
from oxherd.model.megvii import numbered_classes
from oxherd.model.onnx_model import OnnxModel
from oxherd.notices import notify
from oxherd.text import counted

NAME_THEM = "If that is wrong, name them with --class-names in evaluate, predict or export."
NAMES_SHOWN = 20


def say_if_names_are_assumed(model: Model, reference: str) -> None:
    if not model.has_class_names:
        taken = "taken to be COCO's" if model.info.classes == COCO_CLASSES else "numbered"
        count = counted(len(model.info.classes), "class")
        notify(f"{reference} has no class names, so its {count} are {taken}. {NAME_THEM}")


def say_if_assumed_names_match(model: Model, reference: str, classes: Sequence[str]) -> None:
    """For training, where a name matters only if one of the data's classes starts from the class of that name."""
    if model.has_class_names or model.info.classes != COCO_CLASSES:
        return
    if names := [classes[index] for index in match_classes(classes, COCO_CLASSES)]:
        more = ", ..." if len(names) > NAMES_SHOWN else ""
        notify(
            f"{reference} has no class names, so its classes are taken to be COCO's. These classes start from "
            f"its weights for the same name: {', '.join(names[:NAMES_SHOWN])}{more}."
        )


def with_renamed_classes[AnyModel: Model | OnnxModel](
    model: AnyModel, choice: ClassChoice, classes: Sequence[str]
) -> AnyModel:
    """For data that was renamed after the model was trained. A class that the data still has keeps its name."""
    own, kept = model.info.classes, match_classes(model.info.classes, classes)
    names = tuple(own[index] if index in kept else new for index, new in enumerate(renamed(own, choice)))
    return replace(model, info=model.info.model_copy(update={"classes": names}))


def with_classes_of[AnyModel: Model | OnnxModel](model: AnyModel, reference: str, classes: Sequence[str]) -> AnyModel:
    """A model whose classes are only numbered takes a dataset's names in order, if there are as many."""
    if model.info.classes != numbered_classes(len(classes)):
        return model
    order = ", ".join(f"{number} {name}" for number, name in enumerate(classes[:NAMES_SHOWN]))
    more = ", ..." if len(classes) > NAMES_SHOWN else ""
    notify(f"The classes of {reference} are taken to be the dataset's, in this order: {order}{more}.")
    return replace(model, info=model.info.model_copy(update={"classes": tuple(classes)}))
