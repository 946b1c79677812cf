import pytest

from oxherd import OxherdError
from oxherd.config.resolve import chosen_for_a_sweep, chosen_settings


@pytest.fixture(params=["train", "tune"])
def chosen(request, tmp_path):
    def choose(yaml=None, config=None, **flags):
        if yaml:
            (config := tmp_path / "config.yaml").write_text(yaml)
        return chosen_settings(config, flags) if request.param == "train" else chosen_for_a_sweep(config, flags)[1]

    return choose


@pytest.mark.parametrize(
    ("given", "key"),
    [
        *(({"yaml": f"data: {value}\nregister: pets"}, "data") for value in ("", "null", "~", "''", "{}")),
        ({"data": None, "register": "pets"}, "data"),
        ({"data": ""}, "data"),
        ({"yaml": "data: pets\nweights:"}, "weights"),
        ({"config": ""}, "config"),
    ],
)
def test_an_empty_value_never_stands_for_the_demo_or_other_weights(chosen, given, key):
    with pytest.raises(OxherdError, match=f"{key} is empty"):
        chosen(**given)


def test_the_file_or_the_flags_may_fill_what_the_other_leaves_empty(chosen):
    assert chosen("data:\nweights:", data="pets", weights="coco") == {"data": "pets", "weights": "coco"}
    assert chosen("data: pets", data=None) == {"data": "pets"}


def test_the_demo_is_never_registered_under_a_real_name(chosen):
    assert chosen(register=None)["weights"] == "none"
    with pytest.raises(OxherdError, match="the demo, which is registered only under"):
        chosen(register="pets")
    assert chosen(register="my demo")["register"] == "my demo"
