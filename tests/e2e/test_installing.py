"""Each way of getting gpushim gives one that diagnoses a demo far from the checkout."""

import os
import re
import shlex
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from command import require
from evidence import SHELL, monitor_of, private_mounts
from harness import ROOT, demo_scripts, line_of

pytestmark = pytest.mark.sim_only("needs the build tools")

GLIBC = re.compile(r"(ld-linux-.*|lib(c|m|dl|rt|pthread))\.so")
INSTALLED = {"bin/gpushim", "lib/libgpushim.so", "include/gpushim.h", "share/man/man1/gpushim.1"}


def check(*command, **options):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))}
    for name in ("PREFIX", "DESTDIR", "BUILD"):
        env.pop(name, None)
    done = subprocess.run(command, capture_output=True, text=True, env=env, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def make(build):
    """Never rebuilds what other tests are running."""
    relative = os.path.relpath(build, ROOT)
    as_built = [f"--old-file={relative}/{name}" for name in ("lib/libgpushim.so", "bin/gpushim")]
    return ["make", "-s", "-C", str(ROOT), f"BUILD={relative}", *as_built]


@pytest.fixture
def away(build, tmp_path):
    """A demo and the simulator, outside the checkout."""
    folder = tmp_path / "away"
    shutil.copytree(build / "sim", folder, symlinks=True)
    shutil.copy(build / "demo/sim/trap", folder)
    return folder


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def assert_diagnosed(result):
    guilty = f"trap.cu:{line_of('trap.cu', 'guilty')}"
    assert result.returncode == 1 and "warning" not in result.stderr, result
    assert re.search("^gpushim: device-fault: ", result.stderr, re.M)
    (finding,) = result.findings("device-fault")
    suspects = [finding["subject"], *finding.get("candidates", [])]
    assert all(work["site"]["file"].endswith("trap.cu") for work in suspects)
    assert guilty in result.stderr or not finding["certain"]


def assert_works_from(harness, away, prefix):
    env = {"LD_LIBRARY_PATH": f"{away}:{prefix}/lib", "LD_PRELOAD": "libgpushim.so"}
    result = harness.run(away / "trap", script=demo_scripts()["trap"], env=env)
    assert_diagnosed(result)
    told = subprocess.run(
        [prefix / "bin/gpushim", "report", result.logs[0]], capture_output=True, text=True, env={}
    )
    assert "gpushim: device-fault: " in told.stdout

    # Whatever is in the monitor, and whatever gpushim adds to the program, is glibc's or from the prefix.
    shutil.copy(harness.find("steps"), away)
    plain = harness.start(away / "steps", ["work=1", "wait"], env={"LD_LIBRARY_PATH": away}, preload=False)
    watched = harness.start(away / "steps", ["work=1", "wait"], env=env)
    for running in (plain, watched):
        running.wait_for_output("waiting 1")
    added = libraries_in(watched.pid) - libraries_in(plain.pid)
    assert prefix / "lib/gpushim/libunwind.so.8" in added
    monitor = monitor_of(watched)
    assert Path(f"/proc/{monitor}/exe").resolve() == prefix / "bin/gpushim"
    for path in added | libraries_in(monitor):
        assert GLIBC.match(path.name) or path.is_relative_to(prefix) or path.is_relative_to(away), path


def libraries_in(pid):
    return set(
        map(Path, re.findall(r" r-xp \S+ \S+ \d+ +(/.*)$", Path(f"/proc/{pid}/maps").read_text(), re.M))
    )


@pytest.mark.parametrize("staged", [False, True], ids=["prefix", "destdir"])
def test_install_and_uninstall(harness, make, away, tmp_path, staged):
    top = tmp_path / "it's here"
    prefix = top / "opt/gpushim"
    variables = [f"DESTDIR={top}", "PREFIX=/opt/gpushim"] if staged else [f"PREFIX={prefix}"]
    (prefix / "lib").mkdir(parents=True)
    (prefix / "lib/libother.so").touch()
    said = check(*make, "install", *variables)
    assert ("to LD_LIBRARY_PATH" in said) == (not staged)
    outside_bundle = {name for name in files_in(prefix) if not name.startswith("lib/gpushim/")}
    assert outside_bundle == INSTALLED | {"lib/libother.so"}
    assert (prefix / "include/gpushim.h").read_bytes() == (ROOT / "include/gpushim.h").read_bytes()
    assert_works_from(harness, away, prefix)

    check(*make, "uninstall", *variables)
    assert files_in(top) == {"opt/gpushim/lib/libother.so"} and not (prefix / "lib/gpushim").exists()


@pytest.mark.parametrize("variables", [["PREFIX=~/my tools"], ["DESTDIR=~", "PREFIX=/my tools"]])
def test_a_tilde_that_no_shell_expanded(make, tmp_path, variables):
    check("env", f"HOME={tmp_path}", *make, "install", *variables)
    assert files_in(tmp_path / "my tools") >= INSTALLED
    check("env", f"HOME={tmp_path}", *make, "uninstall", *variables)
    assert not files_in(tmp_path)


def test_a_bare_preload_works_after_root_installs_on_the_loaders_path(harness, make, away, tmp_path):
    """The loader's cache is replaced in a mount namespace of the test's own."""
    (tmp_path / "ld.so.conf").write_text(f"{tmp_path}/local/lib\n")
    ldconfig = f"/sbin/ldconfig -X -f {tmp_path}/ld.so.conf -C {tmp_path}/ld.so.cache"
    install = shlex.join([*make, "install", f"PREFIX={tmp_path}/local", f"LDCONFIG={ldconfig}"])
    script = f"""set -e; mount -t tmpfs none /var/cache; {install}
        mount --bind {tmp_path}/ld.so.cache /etc/ld.so.cache
        LD_PRELOAD=libgpushim.so exec {away}/trap"""
    unshare, *flags = private_mounts()
    env = {"LD_LIBRARY_PATH": away, "MAKEFLAGS": None}
    result = harness.run(
        Path(unshare), [*flags, SHELL, "-c", script], script=demo_scripts()["trap"], env=env, preload=False
    )
    assert not result.stdout
    assert_diagnosed(result)


@pytest.mark.skipif(not shutil.which("dpkg-query"), reason="the notices come from Debian's packages")
def test_the_archive(harness, make, away, tmp_path):
    archive = ROOT / check(*make, "dist").split()[0]
    with tarfile.open(archive) as members:
        assert all(each.uid == 0 and each.mode & 0o004 and not each.issym() for each in members)
    check("tar", "-xf", archive, "-C", tmp_path)
    prefix = (tmp_path / archive.name.removesuffix(".tar.gz")).rename(tmp_path / "moved")
    assert files_in(prefix) >= INSTALLED
    assert_works_from(harness, away, prefix)

    notices = " ".join(
        path.name for path in prefix.glob("share/doc/gpushim/notices/*") if path.stat().st_size
    )
    libraries = {re.match(r"lib(?:gpushim-)?([a-z]+)", path.name)[1] for path in prefix.glob("lib/gpushim/*")}
    assert libraries >= {"dw", "elf", "jansson", "unwind"}
    for name in libraries | {"iberty", "uthash"}:
        assert re.search(rf"{'zlib' if name == 'z' else name}\S*\.copyright", notices), name
    assert "LGPL" in notices


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_a_fresh_clone(harness, away, tmp_path):
    clone = tmp_path / "clone"
    check(require("git"), "clone", "--quiet", ROOT, clone)
    toolkit = ROOT / check(ROOT / "setup.sh", "find-cuda").strip()
    check("make", "-s", "-j2", f"CUDA_HOME={toolkit}", cwd=clone)
    assert check("git", "status", "--porcelain", cwd=clone) == ""
    prefix = (clone / "build").rename(tmp_path / "built")
    shutil.rmtree(clone)
    assert_works_from(harness, away, prefix)
