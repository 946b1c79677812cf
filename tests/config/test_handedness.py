import pytest

from oxherd.config.handedness import handed_names
from oxherd.config.recipes import RECIPES
from oxherd.config.resolve import resolve
from oxherd.data.dataset import Dataset
from oxherd.terminal.training_view import explain_defaults
from oxherd.training.job import Job


@pytest.mark.parametrize(
    "names",
    [
        *("turn_left,turn_right", "Keep Right", "LeftHand", "LEFT-EYE", "turnleft,turnright", "left2", "lefthand"),
        *("L_eye,R_eye", "LWrist,RWrist", "kneeL,kneeR", "wheel_fl,wheel_fr", "anticlockwise", "cw,ccw"),
        *("arrow east,arrow west", "links,rechts", "linke Hand,rechte Hand", "main gauche,main droite"),
        *("ojo izquierdo,ojo derecho", "seta_esquerda,seta_direita", "налево,направо", "左转,右转", "좌회전,우회전"),
        *("b,d", "A,B,C", "0,1,2", "digit_2,digit_5", "Letter P,Letter Q", "two,five", "ж,я", "さ,ち"),
    ],
)
def test_names_that_a_mirror_changes_are_found_among_others(names):
    assert handed_names(["plate", *names.split(","), "space"]) == names.split(",")


@pytest.mark.parametrize(
    "names",
    [
        *("copyright,upright,leftover", "bright,cleft", "right whale,left_luggage", "chain links", "yeast,chest"),
        *(
            "Middle East",
            "lock,rock",
            "size L,size M",
            "usb port",
            "class_0,class_1",
            "type A,type B",
            "猫,狗",
            "개,소",
        ),
        *("x,cat", "RBC,WBC,Platelets", "t-shirt,e-bike"),
    ],
)
def test_other_names_are_not(names):
    assert handed_names(names.split(",")) == []


@pytest.mark.parametrize("recipe", RECIPES)
def test_no_recipe_flips_such_classes_unless_the_user_asks(recipe):
    def flip_prob(names, **settings):
        return resolve({"recipe": recipe} | settings, 100, names).augment.flip_prob

    assert flip_prob(["turn_left", "turn_right"]) == 0
    assert flip_prob(["turn_left", "turn_right"], **{"augment.flip_prob": 0.5}) == flip_prob(["cat", "dog"]) == 0.5


def test_the_run_says_why_it_does_not_flip(shapes, capsys):
    def said(classes, has_class_names=True, flip_prob=0):
        manifest = shapes.manifest.model_copy(update={"classes": classes, "has_class_names": has_class_names})
        dataset = Dataset(shapes.location, manifest, shapes.settings)
        explain_defaults(Job(resolve({"augment.flip_prob": flip_prob}, 100), dataset, None, ""))
        return capsys.readouterr().err

    assert "not flipped, because a mirror changes classes such as L_eye, R_eye." in said(["nose", "L_eye", "R_eye"])
    assert said(["nose"]) == said(["0", "1"], has_class_names=False) == said(["b", "d"], flip_prob=0.5) == ""
