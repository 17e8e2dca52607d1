import numpy as np
import pytest

import tedsl
from tests.topi.helpers import assert_same, run, symbolic
from topi import vision

A, B, C = [0, 0.8, 0, 0, 2, 2], [0, 0.1, 5, 5, 6, 6], [0, 0.9, 0, 0, 2, 3]
D, GONE = [1, 0.7, 0, 0, 2, 2], [-1] * 6


@pytest.mark.parametrize(
    ("cells", "options", "first_rows"),
    [
        (
            (1, 1),
            {"sizes": (0.5, 0.25), "ratios": (1, 4)},
            [[0.25, 0.25, 0.75, 0.75], [0.375, 0.375, 0.625, 0.625], [0, 0.375, 1, 0.625]],
        ),
        ((1, 2), {}, [[0, 0, 0.5, 1], [0.5, 0, 1, 1]]),
        ((2, 2), {}, [[-0.25, -0.25, 0.75, 0.75], [0.25, -0.25, 1.25, 0.75]]),
        ((2, 2), {"clip": True}, [[0, 0, 0.75, 0.75]]),
        (
            (1, 2),
            {"steps": (2, 4), "offsets": (1, 0)},
            [[-0.25, 1.5, 0.25, 2.5], [3.75, 1.5, 4.25, 2.5]],
        ),
    ],
)
def test_priors_have_the_worked_values(cells, options, first_rows):
    data = np.zeros((1, 3, *cells), "uint8")
    priors = run(lambda x: vision.multibox_prior(x, **options), data, dynamic=not options)
    assert priors.shape == (1, np.prod(cells) * (3 if "sizes" in options else 1), 4)
    assert_same(priors[0, : len(first_rows)], np.float32(first_rows))


def test_valid_rows_move_up_in_order():
    boxes = np.float32([[A, B, C, D], [[-1, *A[1:]], [0, 0.5, *A[2:]], D, B]])
    expected = [
        np.int32([3, 1]),
        np.float32([[A, C, D, GONE], [D, GONE, GONE, GONE]]),
        np.int32([[0, 2, 3, -1], [2, -1, -1, -1]]),
    ]
    assert_same(run(vision.get_valid_counts, boxes, np.array(0.5)), expected)
    counts, _, _ = run(lambda x: vision.get_valid_counts(x, 0.5, id_index=-1), boxes, dynamic=True)
    assert counts.tolist() == [3, 2]


def test_boxes_of_integers_can_be_counted():
    _, rows, _ = run(lambda x: vision.get_valid_counts(x, 2), np.int16([[[0, 2], [1, 3]]]))
    assert_same(rows, np.int16([[[1, 3], [-1, -1]]]))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [np.int32([[2, 3, -1, -1]]), np.int32([[2]])]),
        ({"force_suppress": True}, [np.int32([[2, -1, -1, -1]]), np.int32([[1]])]),
        ({"top_k": 2}, [np.int32([[2, -1, -1, -1]]), np.int32([[1]])]),
        ({"iou_threshold": 0.7}, [np.int32([[2, 0, 3, -1]]), np.int32([[3]])]),
        ({"return_indices": False}, np.float32([[C, GONE, D, GONE]])),
        ({"return_indices": False, "invalid_to_bottom": True}, np.float32([[C, D, GONE, GONE]])),
    ],
)
def test_suppression_has_the_worked_values(options, expected):
    arrays = np.float32([[A, C, D, GONE]]), np.int32([3]), np.int32([[0, 2, 3, -1]])
    assert_same(run(lambda *x: vision.nms(*x, **options), *arrays), expected)


def iou(a, b):
    (low_a, high_a), (low_b, high_b) = (np.sort(box[2:].reshape(2, 2), 0) for box in (a, b))
    both = np.maximum(np.minimum(high_a, high_b) - np.maximum(low_a, low_b), 0).prod()
    union = (high_a - low_a).prod() + (high_b - low_b).prod() - both
    return both / union if union else 0


def survivors(rows, most, threshold, force_suppress=False, top_k=-1, id_index=0):
    if threshold <= 0:
        return list(range(len(rows)))
    order, kept, rivals = np.argsort(-rows[:, 1], kind="stable"), [], []
    for n in order[:top_k] if top_k > 0 else order:
        row = rows[n]
        if len(rivals) == most:
            break
        threats = [
            r for r in rivals if id_index < 0 or (r[0] >= 0 and (force_suppress or r[0] == row[0]))
        ]
        if row[1] <= 0 or all(iou(threat, row) < threshold for threat in threats):
            kept.append(n)
            rivals += [row] * int(row[1] > 0)
    return kept


@pytest.mark.parametrize(
    "options",
    [
        {},
        *(
            pytest.param(x, marks=pytest.mark.slow)
            for x in ({"force_suppress": True, "top_k": 9}, {"id_index": -1})
        ),
    ],
)
def test_one_kernel_suppresses_any_boxes_with_limits_given_at_run_time(options):
    nms = tedsl.jit(lambda *x: vision.nms(*x, **options), dynamic=True)
    rng = np.random.default_rng(0)
    for _ in range(40):
        size, most, threshold = rng.integers(20), rng.integers(-2, 8), rng.choice([0, 0.25, 0.5])
        # Few distinct values make ties, empty boxes, negative classes and scores of 0 common.
        boxes = rng.integers(-1, 3, (2, size, 6)).astype("float64")
        counts, names = rng.integers(0, size + 3, 2), rng.integers(0, 99, (2, size))
        chosen, number = nms(boxes, counts, names, np.array(most), np.array(threshold))
        for b in range(2):
            kept = survivors(boxes[b, : counts[b]], most, threshold, **options)
            assert chosen[b].tolist() == [*names[b, kept], *[-1] * (size - len(kept))]
            assert number[b, 0] == len(kept)


def test_the_best_three_of_disjoint_boxes_win_every_time():
    scores, x = np.random.default_rng(0).permutation(100) + 1, 2 * np.arange(100)
    boxes = np.stack([0 * x, scores, x, x, x + 1, x + 1], -1).astype("float32")

    @tedsl.jit
    def best(boxes):
        count, valid, rows = vision.get_valid_counts(boxes, 0)
        return vision.nms(valid, count, rows, max_output_size=3)

    for _ in range(20):
        chosen, number = best(np.stack([boxes] * 8))
        assert chosen.tolist() == [[*np.argsort(-scores)[:3], *[-1] * 97]] * 8
        assert (number == 3).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, n, i: vision.nms(x, n, i, coord_start=3), "coord_start=3 needs rows of 7"),
        (lambda x, n, i: vision.nms(x, i, n), r"valid_count must have shape \(2,\)"),
        (lambda x, n, i: vision.nms(x, n, x), "indices must hold integers"),
        (lambda x, n, i: vision.get_valid_counts(x, n), "score_threshold must have shape"),
        (lambda x, n, i: vision.get_valid_counts(x, 0, 0, -1), "score_index cannot be negative"),
        (lambda x, n, i: vision.multibox_prior(x), "data must have rank 4"),
        (lambda *_: vision.multibox_prior(symbolic(1, 1, 2, 2), ()), "cannot be empty"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(tedsl.TedslError, match=message):
        call(symbolic(2, 5, 6), symbolic(2, dtype="int32"), symbolic(2, 5, dtype="int32"))
