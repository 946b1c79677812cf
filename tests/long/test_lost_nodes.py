"""The second node vanishes, and comes back."""

import pytest

from oxherd.storage import locations
from tests.commands import assert_same_weights, logged_steps
from tests.long.conftest import every_logged_step
from tests.servers import wait_until

pytestmark = pytest.mark.long


def folder_of(result):
    return result["model"].removesuffix("/best")


def test_a_lost_node_a_killed_driver_and_a_stopped_job_change_no_bit(cluster, services, small):
    settings = small | {"epochs": 30, "workers": 2}
    unbroken = cluster.submit("train", settings).result()
    settings |= {"name": "broken"}

    job = cluster.submit("train", settings)
    job.wait_for("epoch  3/30")
    cluster.lose_second_node()
    job.wait_for("A worker was lost")
    rival = cluster.submit("train", settings)
    rival.wait_for("Error: The run broken is training in another process")
    assert rival.status() != 0
    cluster.start_second_node()
    job.wait_for("epoch 12/30")
    cluster.driver().kill()
    assert job.status() != 0
    wait_until(lambda: not cluster.workers())

    job = cluster.submit("train", settings)
    job.wait_for("epoch 18/30")
    job.stop()
    job.wait_for("Interrupted. .* --name broken")
    wait_until(lambda: not cluster.workers())

    result = cluster.submit("train", settings).result()
    assert 54 < result["resumed_from_step"] < 90
    assert_same_weights(folder_of(result), folder_of(unbroken))
    assert logged_steps(services.client, result["run_id"]) == every_logged_step(30)


def test_an_elastic_run_shrinks_and_grows_with_the_cluster(cluster, services, small):
    job = cluster.submit("train", small | {"epochs": 300, "evaluate.every": 3, "workers": "1:2", "name": "elastic"})
    job.wait_for("Training on 2 of up to 2")
    job.wait_for("epoch +3/300")
    cluster.lose_second_node()
    job.wait_for("Training on 1 of up to 2")
    job.wait_for("epoch")
    cluster.start_second_node()
    job.wait_for("More workers are available")
    grown_at = int(job.wait_for(r"Continuing from step (\d+)")[1])
    job.wait_for("Training on 2 of up to 2")
    job.wait_for("epoch")
    job.stop()
    job.wait_for("Interrupted")

    (run,) = services.client.search_runs(["1"], "run_name = 'elastic'")
    steps = logged_steps(services.client, run.info.run_id)
    assert 9 < grown_at < steps[-1] and steps == every_logged_step(300)[: len(steps)]


def test_a_sweeps_trial_goes_on_after_its_node_is_lost(cluster, services, small):
    settings = small | {"epochs": 20, "trials": 2, "reduction": 1, "name": "lossy"}
    job = cluster.submit("tune", settings)
    trials = f"{services.variables['OXHERD_STORAGE']}/tune/lossy/trials"
    wait_until(lambda: all(locations.exists(f"{trials}/trial-00{number}/best/model.json") for number in (0, 1)))
    cluster.lose_second_node()

    result = job.result()
    assert [(trial["state"], trial["steps"]) for trial in result["trials"]] == [("finished", 60)] * 2
    assert all(logged_steps(services.client, trial["run_id"]) == every_logged_step(20) for trial in result["trials"])
