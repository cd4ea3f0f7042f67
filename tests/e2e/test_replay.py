"""GPUSHIM_SAVE_LAUNCH and gpushim replay."""

import importlib.util
import json
import shutil
import stat
import struct
import sys
import zlib
from pathlib import Path

import numpy
import pytest
from checks import assert_silent, at, only, place
from command import gpushim
from evidence import pid_namespace
from fields import ALL_FIELDS, check_fields
from framework_runs import ENVIRONMENT, EXPANDABLE, SCRIPTS
from harness import ROOT

SOURCE = "saved.cu"
ON = {"GPUSHIM_SAVE_LAUNCH": "on"}
FAULTS = "set fault_grace=200ms; " + "; ".join(
    f"kernel {name} take=20ms fault=700" for name in ("gather", "wide", "consume")
)
HEADER = struct.Struct("<16sIIQQ")
SAMPLE = ROOT / "tests/fixtures/format-1.launch"
SCRIPTED = pytest.mark.sim_only("it needs a scripted machine")


def saved_by(result, kind="device-fault"):
    [path] = result.log_dir.glob("*.launch*")
    assert only(result, kind)["launch_file"]["path"] == str(path) and str(path) in result.stderr
    return path


@pytest.fixture
def save(run):
    def go(*args, script="", **variables):
        result = run("saved", args, script=f"{FAULTS}; {script}", env=ON | variables)
        return result, saved_by(result)

    return go


def index_of(harness, path):
    result = gpushim(harness, "replay", "--list", "--json", path)
    assert result.returncode == 0, result
    check_fields(json.loads(result.stdout), ALL_FIELDS)
    return json.loads(result.stdout)


def blob(path, where):
    return path.read_bytes()[where["offset"] :][: where["size"]]


def blocks(index):
    return {place(piece["allocation"]): piece for piece in index["pieces"] if "allocation" in piece}


def test_it_saves_what_the_arguments_reach_and_nothing_else(harness, save):
    _, path = save("struct")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    index = index_of(harness, path)
    assert set(blocks(index)) == {at(SOURCE, name) for name in ("picks", "rows", "values")}
    picks = blocks(index)[at(SOURCE, "picks")]
    assert picks["allocation"]["name"] == "picks"
    assert struct.unpack_from("<i", blob(path, picks["contents"]), 37 * 4) == (1 << 30,)
    [launch] = index["saved"]
    assert place(launch["subject"]) == at(SOURCE, "struct") and "size" not in launch["subject"]
    assert {variable["name"] for variable in launch["variables"]} == {"stride", "linked"}
    listed = gpushim(harness, "replay", "--list", path, env={"LD_LIBRARY_PATH": None}).stdout
    assert '"picks", 4.0 KiB of device memory' in listed and "the variable stride, 4 bytes" in listed


@pytest.mark.parametrize("args", [["struct"], ["struct", "graph"], ["wide"], ["wide", "graph"]], ids=" ".join)
def test_the_fault_comes_again(harness, save, on_gpu, args):
    kernel = "gather" if args[0] == "struct" else "wide"
    result = gpushim(harness, "replay", "--json", save(*args)[1], script=FAULTS)
    assert result.returncode == 1, result
    finding = json.loads(result.stdout)["finding"]
    assert (finding["kind"], finding["subject"]["name"]) == ("device-fault", kernel)
    assert place(finding["subject"])[0] == SOURCE
    if on_gpu:
        assert place(finding["dump"]["fault"])[0] == SOURCE
        assert abs(place(finding["dump"]["fault"])[1] - at(SOURCE, f"device: {kernel}")[1]) <= 1


@pytest.mark.gpu_only("the simulator runs no kernel's code")
@pytest.mark.parametrize("kernel", ["follow_variable", "read_behind"])
def test_what_a_kernel_reaches_without_an_argument_is_restored(harness, save, kernel):
    result = gpushim(harness, "replay", "--json", save(kernel)[1])
    replay = json.loads(result.stdout)
    assert replay["finding"]["page"]["address"] == replay["original"]["page"]["address"], result


@SCRIPTED
@pytest.mark.slow
def test_the_launch_is_saved_after_a_long_wait_for_nvml(harness, save):
    result, path = save("struct", "graph", CUDASIM_NVML="hang")
    assert "unknown_because" in only(result, "device-fault")["health"]
    assert not [piece for piece in index_of(harness, path)["pieces"] if "left_out" in piece]


def test_the_report_has_the_line_in_the_kernel_and_the_programs_own(harness, run, make_dump):
    script = "set fault_grace=200ms; kernel scatter take=20ms fault=700"
    path = saved_by(run("guilty", ["illegal"], script=script, env=ON))
    result = gpushim(harness, "replay", path, script=script, env=make_dump("scatter", "illegal", "store"))
    inside, launched = (at("guilty.cu", comment)[1] for comment in ("device: store", "illegal"))
    assert result.stdout.startswith("The failure came again")
    assert result.stdout.endswith(f"at guilty.cu:{inside}, launched at guilty.cu:{launched} in launch\n")
    assert "The dump:" not in result.stdout and "relaunch" not in result.stdout + result.stderr


def test_long_arguments_and_attributes_are_whole(harness, save):
    _, path = save("wide")
    index = index_of(harness, path)
    [launch] = index["saved"]
    values, offset = struct.unpack("<3000xQq", blob(path, launch["argument_bytes"]))
    assert (values, offset) == (int(blocks(index)[at(SOURCE, "values")]["address"], 16), 1 << 36)
    assert struct.unpack("<I68x", blob(path, launch["attributes"])) == (8,)


@SCRIPTED
@pytest.mark.parametrize(("again", "differs"), [("1GiB", False), ("5GiB", True)])
def test_a_fault_at_another_page_is_said_to_be(harness, run, again, differs):
    script = "set fault_grace=200ms; kernel consume take=20ms fault=700 at=arg1+"
    path = saved_by(run("saved", ["consume"], script=f"{script}1GiB", env=ON))
    result = gpushim(harness, "replay", path, script=script + again)
    assert result.returncode == 1 and ("It faulted at another page" in result.stdout) == differs, result


def test_the_temporary_folder_may_have_any_name_but_must_exist(harness, save, tmp_path):
    _, path = save("struct")
    folder = tmp_path / "100%j"
    missing = gpushim(harness, "replay", path, script=FAULTS, env={"TMPDIR": folder})
    assert missing.returncode == 2 and "set TMPDIR" in missing.stderr
    folder.mkdir()
    assert gpushim(harness, "replay", path, script=FAULTS, env={"TMPDIR": folder}).returncode == 1


def test_a_failure_that_does_not_come_again(harness, save):
    result = gpushim(harness, "replay", save("consume")[1])
    assert result.returncode == 0 and "the failure did not come again" in result.stdout
    assert "inputs that the kernel had overwritten" in result.stdout


@SCRIPTED
def test_another_failure_is_not_called_the_same(harness, save):
    result = gpushim(harness, "replay", save("struct")[1], script="kernel gather fault=716")
    assert result.returncode == 1 and result.stdout.startswith(
        "The replay fails, but not as the program did."
    )


def test_a_stall_is_saved_and_its_replay_ends(harness, run):
    script, env = "kernel await take=arg0", {"GPUSHIM_TIMEOUT": "500ms", "GPUSHIM_ON_HANG": "kill"}
    path = saved_by(run("saved", ["stall"], script=script, env=ON | env), "stuck-kernel")
    result = gpushim(harness, "replay", "--timeout", "500 ms", path, script=script)
    assert result.returncode == 1 and result.stdout.startswith("Saved launch 1 was still running after")
    assert f"{SOURCE}:{at(SOURCE, 'stall')[1]}" in result.stdout.splitlines()[-1]


def test_a_correct_run_saves_nothing(run):
    result = run("saved", ["struct", "graph", "fixed"], env=ON)
    assert_silent(result)
    assert not list(result.log_dir.glob("*.launch*"))


@SCRIPTED
def test_it_is_off_by_default_and_suggested(run):
    result = run("saved", ["struct"], script=FAULTS)
    assert not list(result.log_dir.glob("*.launch*")) and "GPUSHIM_SAVE_LAUNCH=on" in result.stderr


@SCRIPTED
def test_each_kernel_that_could_be_guilty_is_tried(harness, save):
    _, path = save("struct", "graph")
    assert [launch["subject"]["name"] for launch in index_of(harness, path)["saved"]] == [
        "increment",
        "gather",
    ]
    assert "in saved launch 2 of 2" in gpushim(harness, "replay", path, script=FAULTS).stdout
    slow = gpushim(harness, "replay", "--timeout=300ms", path, script=f"{FAULTS}; kernel increment take=20s")
    assert "in saved launch 2 of 2" in slow.stdout
    assert "this is launch 1 of 2" in gpushim(harness, "replay", path, "--under", "env").stderr
    assert gpushim(harness, "replay", "--launch=1", path, script=FAULTS).returncode == 0


@SCRIPTED
def test_the_limit_leaves_out_what_does_not_fit(harness, save):
    result, path = save("struct", GPUSHIM_SAVE_LIMIT="1 mib")
    assert path.stat().st_size <= 1 << 20
    left_out = "Left out (past GPUSHIM_SAVE_LIMIT): 8.0 MiB of device memory"
    assert left_out in result.stderr and left_out in gpushim(harness, "replay", path).stdout


@SCRIPTED
@pytest.mark.parametrize("concurrent", [0, 1])
def test_managed_memory_is_read_only_where_that_is_safe(harness, save, concurrent):
    _, path = save("struct", "managed", script=f"set concurrent_managed={concurrent}")
    picks = next(piece for piece in index_of(harness, path)["pieces"] if piece["allocation"].get("name"))
    assert ("contents" in picks, picks.get("left_out")) == (
        (True, None) if concurrent else (False, "managed")
    )


@SCRIPTED
@pytest.mark.parametrize(
    ("variables", "why"),
    [
        ({"GPUSHIM_LOG_DIR": "off"}, "there is no log folder"),
        ({"GPUSHIM_SAVE_LIMIT": "1KiB"}, "there is no room"),
    ],
)
def test_it_says_why_nothing_was_saved(run, variables, why):
    result = run("saved", ["struct"], script=FAULTS, env=ON | variables)
    assert f"The launch was not saved: {why}" in result.stderr and not list(result.folder.rglob("*.launch*"))


@SCRIPTED
def test_a_containers_first_process_waits_for_the_file(harness):
    unshare, *options = pid_namespace(True)
    result = harness.run(Path(unshare), [*options, harness.find("saved"), "struct"], script=FAULTS, env=ON)
    assert len(blocks(index_of(harness, saved_by(result)))) == 3


@SCRIPTED
def test_extract_writes_arrays(harness, save, tmp_path):
    folder = tmp_path / "a folder"
    assert gpushim(harness, "replay", f"--extract={folder}", save("consume")[1]).returncode == 0
    picks, values = (numpy.load(folder / f"arg{i}.npy") for i in (0, 1))
    assert (picks.dtype, picks.shape, picks[37], values.dtype) == ("int32", (1024,), 1 << 30, "float32")
    gpushim(harness, "replay", f"--extract={folder}", save("struct")[1])
    assert numpy.load(folder / "arg0.at8.npy").tobytes() == picks.tobytes()
    assert numpy.load(folder / "arg1.npy") == numpy.float32(2.5)
    gpushim(harness, "replay", f"--extract={folder}", save("wide")[1])
    assert [numpy.load(folder / name).size for name in ("arg0.npy", "arg0.at3000.npy")] == [3016, 8 << 20]


@SCRIPTED
@pytest.mark.parametrize("order", ["FILE --under env A=1", "--under=env A=1 FILE", "--under env A=1 -- FILE"])
def test_under_a_tool(harness, order):
    result = gpushim(
        harness, "replay", *(SAMPLE if word == "FILE" else word for word in order.split()), script=FAULTS
    )
    assert (result.returncode, result.stdout) == (1, "The kernel ended with CUDA_ERROR_ILLEGAL_ADDRESS.\n")


@pytest.mark.gpu_only("the simulator runs no kernel's code")
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="compute-sanitizer is not installed")
def test_compute_sanitizer_gives_the_thread(harness, save):
    result = gpushim(harness, "replay", save("struct")[1], "--under", "compute-sanitizer", "--print-limit=1")
    assert "by thread (37,0,0)" in result.stdout and SOURCE in result.stdout, result


def with_index(data, change):
    magic, version, _, start, _ = HEADER.unpack_from(data)
    index = json.loads(data[start:])
    change(index)
    text = json.dumps(index).encode()
    return HEADER.pack(magic, version, zlib.crc32(text), start, len(text)) + data[HEADER.size : start] + text


@SCRIPTED
@pytest.mark.parametrize(
    ("program", "package", "dumped"),
    [("instruction_bare", "cuBLAS", False), ("instruction_bare", None, True), ("instruction", "flash", True)],
)
def test_only_a_librarys_kernel_with_no_lines_goes_without_a_dump(
    harness, run, make_dump, program, package, dumped
):
    script = "set fault_grace=200ms; kernel skewed take=20ms fault=700"
    path = saved_by(run(program, ["misaligned"], script=script, env=ON))
    origin = {"kernel_from": package} if package else {}
    path.write_bytes(with_index(path.read_bytes(), lambda index: index["saved"][0]["subject"].update(origin)))
    dump = make_dump("scatter", "illegal", "store")
    result = gpushim(harness, "replay", "--json", path, script=script, env=dump)
    assert result.returncode == 1 and ("dump" in json.loads(result.stdout)["finding"]) == dumped, result


REFUSALS = {
    "is empty": lambda data: b"",
    "is cut short": lambda data: data[:-1],
    "is damaged": lambda data: data[:500] + bytes([data[500] ^ 1]) + data[501:],
    "is not a launch file": lambda data: b'{"type":"start"}\n',
    "has format 2": lambda data: data[:16] + b"\2" + data[17:],
    "compute capability 7.5, and this one has 9.0": lambda data: with_index(
        data, lambda index: index["gpu"].update(capability="7.5")
    ),
    "it needs 100.0 GiB on the GPU": lambda data: with_index(
        data, lambda index: index.update(pieces=[{"address": "0x200000000000", "size": 100 << 30}])
    ),
}


@SCRIPTED
@pytest.mark.parametrize("why", REFUSALS)
def test_refusals(harness, tmp_path, why):
    path = tmp_path / "bad.launch"
    path.write_bytes(REFUSALS[why](SAMPLE.read_bytes()))
    result = gpushim(harness, "replay", path)
    assert (result.returncode, result.stdout) == (2, "") and why in result.stderr


@SCRIPTED
def test_format_1_still_opens_whole(harness):
    index = index_of(harness, SAMPLE)
    assert sorted(piece["size"] for piece in blocks(index).values()) == [16, 4096, 8 << 20]
    result = gpushim(harness, "replay", SAMPLE, script=FAULTS)
    assert result.returncode == 1 and "in gather, launched at saved.cu" in result.stdout


FRAMEWORK_CASES = [
    "in_triton",
    "in_aten",
    "in_inductor",
    "in_cublas",
    "in_triton expandable",
    "in_aten expandable",
]


@pytest.fixture(scope="module")
def framework_runs(module_harness):
    if not importlib.util.find_spec("triton"):
        pytest.skip("triton is not installed")
    runs = {
        case: module_harness.start(
            Path(sys.executable),
            [SCRIPTS / "saved_launches.py", case.split()[0]],
            env=ENVIRONMENT | ON | (EXPANDABLE if "expandable" in case else {}),
            timeout=180,
        )
        for case in [*FRAMEWORK_CASES, "fixed"]
    }
    return {case: running.wait() for case, running in runs.items()}


@pytest.mark.gpu_only("PyTorch needs a real GPU")
@pytest.mark.parametrize("case", FRAMEWORK_CASES)
def test_a_frameworks_kernel_fails_again(harness, framework_runs, case):
    result = gpushim(harness, "replay", saved_by(framework_runs[case]))
    assert result.returncode == 1 and result.stdout.startswith("The failure came again"), result
    assert "saved_launches.py" in result.stdout.splitlines()[-1]
    if case.startswith("in_triton"):
        assert f"saved_launches.py:{at(SCRIPTS / 'saved_launches.py', 'stores')[1]}" in result.stdout


@pytest.mark.gpu_only("PyTorch needs a real GPU")
def test_the_frameworks_twins_save_nothing(framework_runs):
    result = framework_runs["fixed"]
    assert result.returncode == 0 and not list(result.log_dir.glob("*.launch*")), result


@SCRIPTED
def test_an_assertion_is_the_same_failure_under_another_code(harness, save):
    fails = "kernel gather assertion=saved.cu:1:gather:x~<~1 threads=1 fault="
    result = gpushim(harness, "replay", save("struct", script=f"{fails}710")[1], script=f"{fails}719")
    assert result.stdout.startswith("The failure came again.")
