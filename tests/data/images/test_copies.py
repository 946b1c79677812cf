import numpy as np

from oxherd.data.images.copies import groups_of, neighbours


def test_a_dense_cluster_is_joined_through_a_sample_of_it_and_a_lone_pair_is_still_found():
    rng = np.random.default_rng(0)
    cluster, apart = rng.uniform(0, 0.9, (5000, 35)), rng.uniform(10, 100, (200, 35))
    points = np.concatenate([cluster, apart, apart[:1] + 0.5])

    pairs = neighbours(points, points)

    groups = groups_of(len(points), pairs)
    assert len(set(groups[:5000])) == 1 and groups[5000] == groups[-1] and len(set(groups)) == 1 + 200
    assert len(np.unique(pairs[pairs[:, 0] < 5000, 1])) < 500
