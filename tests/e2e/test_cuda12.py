"""The same library diagnoses demos that were compiled by CUDA 12's nvcc, with its runtime linked in."""

import pytest
from checks import assert_silent, at, only, place, shown

pytestmark = pytest.mark.gpu_only("the simulator has no CUDA 12 runtime")


@pytest.fixture
def run12(run, build, cupti):
    def run_demo(name, *args, **options):
        demo = build / "demo/cuda12" / name
        if not demo.exists():
            pytest.skip("run make setup-nvcc12 demos-cuda12")
        return run(demo, args, **options)

    return run_demo


def test_fault(run12):
    finding = only(run12("index_overflow"), "device-fault")
    assert (finding["subject"]["name"], place(finding["subject"])) == (
        "fill_row",
        at("index_overflow.cu", "guilty"),
    )
    assert finding["error"]["name"] == "cudaErrorIllegalAddress"
    assert (finding["noticed"]["call"], place(finding["noticed"])) == (
        "cudaMemcpy",
        at("index_overflow.cu", "noticed"),
    )


def test_hang(run12):
    result = run12("barrier_hang", 1.5, env={"GPUSHIM_TIMEOUT": "700ms"})
    subject = only(result, "stuck-kernel")["subject"]
    assert (subject["name"], place(subject)) == ("exchange", at("barrier_hang.cu", "guilty"))
    assert (result.returncode, result.stdout) == (0, "done\n")


def test_refused_launches(run12, cupti):
    result = run12("refused_launch")
    if cupti == "off":
        # This runtime refuses them itself, and makes no driver call that the hooks could see.
        assert_silent(result)
        assert result.of_type("summary")[0]["counts"]["launches"] == 0
        return
    subjects = [finding["subject"] for finding in result.findings("launch-refused")]
    expected = [at("refused_launch.cu", "guilty: grid"), at("refused_launch.cu", "guilty: block")]
    assert [place(subject) for subject in subjects] == expected, result
    assert [subject["name"] for subject in subjects] == ["mark_rows", "mark_columns"]
    assert shown(result) == ["launch-refused"] * 2


def test_the_correct_twin_is_silent(run12):
    result = run12("index_overflow", "fixed")
    assert_silent(result)
    assert result.of_type("summary")[0]["counts"]["launches"] == 401
