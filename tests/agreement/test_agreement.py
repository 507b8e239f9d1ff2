"""The selected device gives the answers that record.py took from an H100."""

import answers
import numpy as np
import pytest
from comparison import describe
from cuda_kernels import KERNEL_CASES, is_cuda_12
from form_kernels import FORM_CASES
from matrix_kernels import MATRIX_CASES, width
from tensor_copies import TENSOR_CASES

# These are too slow to compile several times, or to run unoptimised.
REBUILT = [case for case in KERNEL_CASES if case.file not in ("cub", "maths")]
KERNEL_BUILDS = [(case, "plain") for case in KERNEL_CASES]
KERNEL_BUILDS += [
    (case, build)
    for case in REBUILT
    for build in ("debug", "sm_80")
    if (case.file, build) != ("clusters", "sm_80")
]
KERNEL_BUILDS += [(case, "lineinfo") for case in REBUILT if case.file == "language"]


def recorded(suite):
    if answers.load(suite) is None:
        pytest.skip("needs a GPU's answers: run tests/agreement/record.py on one")
    return answers.load(suite)


def answer(suite, case):
    digest, data = recorded(suite).get(case.name, (None, None))
    assert digest == case.digest, f"{case.name} is new or has changed: run tests/agreement/record.py on a GPU"
    return data


@pytest.mark.parametrize(
    ("suite", "cases"),
    [
        ("forms", FORM_CASES),
        ("kernels", KERNEL_CASES),
        ("matrices", MATRIX_CASES),
        ("tensor_copies", TENSOR_CASES),
    ],
)
def test_the_answers_are_for_these_cases(suite, cases):
    stored = [(name, digest) for name, (digest, _) in recorded(suite).items()]
    assert sorted(stored) == sorted((case.name, case.digest) for case in cases)


@pytest.mark.parametrize("case", FORM_CASES, ids=lambda case: case.name)
def test_instruction(case, stream):
    form = case.form
    expected = np.frombuffer(answer("forms", case), np.uint64).reshape(len(case.inputs), -1)
    actual = case.run(stream)
    wrong = (expected != actual).any(axis=1)
    if form.bound:
        wrong &= ~form.bound.holds(expected[:, 0], actual[:, 0], form.results[0])
    if form.unspecified:
        wrong &= ~form.unspecified(case.inputs)
    if wrong.any():
        pytest.fail(describe(form.code, wrong, case.inputs, expected, actual), pytrace=False)


@pytest.mark.parametrize(("case", "build"), KERNEL_BUILDS, ids=lambda value: getattr(value, "name", value))
def test_kernel(case, build, stream):
    if case.name.endswith("_atan2") and is_cuda_12():
        pytest.skip("needs NVRTC 13: the atan2 of CUDA 12 is another algorithm")
    data = answer("kernels", case)
    actual = case.run(stream, build)
    expected = np.frombuffer(data, actual.dtype)
    wrong = expected != actual
    if case.bound:
        wrong &= ~case.bound.holds(expected.astype(np.uint64), actual.astype(np.uint64), case.kind)
    if wrong.any():
        pytest.fail(describe(f"{case.name} ({build})", wrong, None, expected, actual), pytrace=False)


@pytest.mark.parametrize("case", MATRIX_CASES, ids=lambda case: case.name)
def test_matrix_instruction(case, stream):
    words = f"u{max(16, width(case.result[0])) // 8}"
    actual = case.run(stream).view(words)
    expected = np.frombuffer(answer("matrices", case), words).reshape(actual.shape)
    for style, wanted, got in zip(case.styles, expected, actual, strict=True):
        if (wanted != got).any():
            pytest.fail(
                describe(f"{case.name} on {style} numbers", wanted != got, None, wanted, got), pytrace=False
            )


@pytest.mark.parametrize("case", TENSOR_CASES, ids=lambda case: case.name)
def test_tensor_copy(case, stream):
    expected, actual = (
        np.frombuffer(answer("tensor_copies", case), np.uint32),
        case.run(stream).view(np.uint32),
    )
    if (expected != actual).any():
        pytest.fail(describe(case.name, expected != actual, None, expected, actual), pytrace=False)
