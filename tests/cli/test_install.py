"""make install and the .deb, and what they hold besides the programs."""

import contextlib
import json
import os
import pty
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, PATIENCE, SANITIZED, SOURCE
from installed import FIXTURES, PATH, USERS, as_root, elsewhere, ok, once, run

NOBODY = 65534

pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitized build is not one to install")


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()}


def install(prefix, **env):
    ok(SOURCE / "scripts" / "install", BUILD, prefix, env=env)


@pytest.fixture(scope="module")
def prefix(scratch):
    """An install of this build, which has been moved since."""
    install(scratch / "before")
    return (scratch / "before").rename(scratch / "prefix")


# make install

def test_nothing_installed_names_the_checkout_or_the_build(prefix):
    for path in files_in(prefix):
        assert path.resolve().is_relative_to(prefix)
        for folder in (SOURCE / "src", BUILD):
            assert f"{folder}/".encode() not in path.read_bytes(), path


@as_root
@pytest.mark.parametrize("user", USERS)
def test_a_moved_prefix_does_the_main_job(scratch, prefix, user):
    with elsewhere(scratch) as place:
        place.does_the_main_job(prefix / "bin" / "hutch", user)


def test_every_helper_is_found_and_a_missing_one_is_named(tmp_path):
    install(tmp_path / "with a blank")
    hutch = tmp_path / "with a blank" / "bin" / "hutch"
    env = {"HUTCH_HOME": str(tmp_path / "home")}
    (tmp_path / "root").mkdir()
    (tmp_path / "root" / "file").write_text("text")
    ok(hutch, "image", "import", "tiny", tmp_path / "root", env=env)
    ok(hutch, "image", "rm", "tiny", env=env)
    assert ok(hutch, "key", "create", "me", env=env).startswith("bxd_")
    unjailed = ("--isolate", "none", "--", BUILD / "tests" / "programs-runtime")
    assert ok(hutch, "call", "/tool/echo", "7", *unjailed, env=env) == "7\n"

    done = run(hutch, "ls", env={**env, "HUTCH_LIBEXEC": str(tmp_path)})
    assert done.returncode == 125 and f"hutch-main in {tmp_path}" in done.stderr


def test_uninstall_leaves_only_what_was_there(tmp_path):
    root = tmp_path / "opt" / "tools"
    others = {root / "bin" / "other", root / "share" / "man" / "man1" / "hutch-other.1"}
    for path in others:
        path.parent.mkdir(parents=True)
        path.touch()
    install("/opt/tools", DESTDIR=str(tmp_path))
    assert root / "bin" / "hutch" in files_in(tmp_path)

    uninstall = ("make", "-C", SOURCE, "uninstall", "PREFIX=/opt/tools", f"DESTDIR={tmp_path}")
    ok(*uninstall)
    assert files_in(tmp_path) == others and not list(tmp_path.rglob("hutch"))
    again = run(*uninstall)
    assert again.returncode != 0 and "Nothing to uninstall" in again.stderr


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_prefix_that_is_not_ours_is_refused(tmp_path):
    (tmp_path / "closed").mkdir(0o555)
    done = run(SOURCE / "scripts" / "install", BUILD, tmp_path / "closed" / "prefix")
    assert done.returncode == 1 and f"may not write to {tmp_path}/closed" in done.stderr


@once
def test_installs_from_a_git_url(scratch):
    if not (SOURCE / ".git").exists():
        pytest.skip("this source is not a git checkout")
    clone, prefix = scratch / "clone", scratch / "cloned"
    ok("git", "clone", "--quiet", "--depth=1", f"file://{SOURCE}", clone)
    env = {"HUTCH_INSTALL": "no"}
    if os.geteuid() == 0:
        ok("chown", "-R", f"{NOBODY}:{NOBODY}", clone)
        env |= {"SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY)}
    ok("make", "-C", clone, "install", f"PREFIX={prefix}",
       "CMAKE_FLAGS=-DCMAKE_BUILD_TYPE=None",  # unoptimized, which halves its time
       env=env, timeout=3 * PATIENCE)

    assert {path.lstat().st_uid for path in clone.rglob("*")} == {clone.stat().st_uid}
    assert not [path for folder in ("tests", "bench", "examples")
                for path in (clone / "build" / folder).rglob("*.o")]
    ok("make", "-C", clone, "deb", env=env)
    assert "./usr/bin/hutch -> " in ok("dpkg-deb", "--contents", *clone.glob("build/*.deb"))

    # A static program knows the prefix that the library was built for.
    program = build_with_pkg_config(prefix, scratch / "from-clone", static=True)
    home = {"HUTCH_HOME": str(scratch / "cloned-home")}
    shutil.rmtree(clone)
    assert ok(program, env=home) == "42\n"
    if os.geteuid() == 0:
        with elsewhere(scratch) as place:
            place.does_the_main_job(prefix / "bin" / "hutch", "root")


# The library

def build_with_pkg_config(prefix, program, static=False):
    flags = ok("pkg-config", "--cflags", "--libs", *["--static"] * static, "hutch",
               env={"PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig")}).split()
    if static:
        flags = ["-Wl,-Bstatic", *flags, "-Wl,-Bdynamic"]
    ok("cc", "-o", program, FIXTURES / "consumer" / "main.c", *flags)
    return program


def needs(program):
    return re.findall(r"NEEDED +(\S+)", ok("objdump", "-p", program))


def test_pkg_config_links_the_shared_library(prefix, tmp_path):
    program = build_with_pkg_config(prefix, tmp_path / "program")
    assert "libhutch.so.0" in needs(program)
    assert re.search(r"HUTCH_0\.1\)? +hutch_sandbox_run", ok("objdump", "-T", program))
    env = {"HUTCH_HOME": str(tmp_path / "home"), "LD_LIBRARY_PATH": str(prefix / "lib")}
    assert ok(program, env=env) == "42\n"


def test_pkg_config_links_the_static_library(prefix, tmp_path):
    program = build_with_pkg_config(prefix, tmp_path / "program", static=True)
    assert not [name for name in needs(program) if not name.startswith(("libc.", "ld-"))]
    env = {"HUTCH_HOME": str(tmp_path / "home"), "PATH": f"{prefix}/bin:{PATH}"}
    assert ok(program, env=env) == "42\n"


@once
def test_a_static_program_in_the_prefix_needs_no_path(tmp_path):
    install(tmp_path / "before")
    build_with_pkg_config(tmp_path / "before", tmp_path / "before" / "bin" / "mine", static=True)
    moved = (tmp_path / "before").rename(tmp_path / "after")
    assert ok(moved / "bin" / "mine", env={"HUTCH_HOME": str(tmp_path / "home")}) == "42\n"


@once
def test_the_shared_library_finds_helpers_beside_itself(prefix, tmp_path):
    folder = shutil.copytree(prefix / "libexec" / "hutch", tmp_path / "addon")
    shutil.copy(prefix / "lib" / "libhutch.so.0", folder)
    program = build_with_pkg_config(prefix, tmp_path / "program")
    env = {"HUTCH_HOME": str(tmp_path / "home"), "LD_LIBRARY_PATH": str(folder)}
    assert ok(program, env=env) == "42\n"


@once
def test_find_package_links_either_library(prefix, tmp_path):
    ok("cmake", "-S", FIXTURES / "consumer", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    ok("cmake", "--build", tmp_path)
    env = {"HUTCH_HOME": str(tmp_path / "home"), "PATH": f"{prefix}/bin:{PATH}"}
    for name in ("shared", "static"):
        assert ("libhutch.so.0" in needs(tmp_path / name)) == (name == "shared")
        assert ok(tmp_path / name, env=env) == "42\n"


# The .deb

PROFILE = "/etc/apparmor.d/hutch"
SHIPPED_PROFILE = "/usr/share/hutch/apparmor.profile"
HAS_APPARMOR_4 = Path("/etc/apparmor.d/abi/4.0").exists()


@pytest.fixture(scope="module")
def deb(scratch):
    quickly = {"DPKG_DEB_COMPRESSOR_LEVEL": "0"}
    return ok(SOURCE / "scripts" / "make-deb", BUILD, scratch, env=quickly).strip()


@pytest.fixture
def debian(scratch, deb):
    """A throwaway root with the package installed."""
    with elsewhere(scratch, "--overlay") as place:
        place.ok("rm", "-f", "/var/lib/man-db/auto-update")  # its index takes a while
        place.ok("dpkg", "--force-unsafe-io", "--install", deb)
        yield place


@as_root
@pytest.mark.parametrize("user", USERS)
def test_the_deb_does_the_main_job(debian, user):
    debian.does_the_main_job("/usr/bin/hutch", user)


@as_root
def test_the_deb_is_whole_and_goes_without_a_trace(debian, scratch):
    assert debian.ok("dpkg", "--verify", "hutch") == ""
    debian.starts_the_injector("/usr/bin/hutch")
    assert "hutch-proc-logs" in debian.ok("man", "--where", "hutch", "proc-logs")
    script = "cc -o /tmp/mine $0/consumer/main.c $(pkg-config --cflags --libs hutch); /tmp/mine"
    assert debian.ok("sh", "-ec", script, scratch,
                     env={"HUTCH_HOME": str(scratch / "deb-home")}) == "42\n"
    # The unit is there, and nothing links to it.
    found = ("find", "/etc", "/usr/bin", "/usr/lib/systemd", "-name")
    assert debian.ok(*found, "hutch-serve*") == "/usr/lib/systemd/user/hutch-serve.service\n"

    debian.ok("dpkg", "--purge", "hutch")
    assert debian.ok(*found, "*hutch*") == "" and not debian.has("/usr/libexec/hutch")


@as_root
def test_the_deb_depends_on_what_is_loaded_on_first_use(deb):
    lazy = {package for path in SOURCE.glob("src/**/*.c")
            for package in re.findall(r'lazy_library \w+ = {"[^"]+", "([^"]+)"', path.read_text())}
    depends = {item.split()[0] for item in ok("dpkg-deb", "--field", deb, "Depends").split(",")}
    assert lazy and lazy | {"libc6", "zlib1g"} <= depends
    assert "publicsuffix" in ok("dpkg-deb", "--field", deb, "Recommends")


def for_this_parser(profile):
    """AppArmor 3 lacks the ABI and the one rule, and can check the rest."""
    return profile if HAS_APPARMOR_4 else profile.replace("4.0", "3.0").replace("userns,", "")


@as_root
def test_the_deb_enables_the_profile_once_apparmor_takes_it(debian, scratch, deb):
    assert debian.has(PROFILE) == HAS_APPARMOR_4

    # As if by an upgrade: the parser comes to take the profile, and a package brings a new ABI.
    profile = for_this_parser(debian.ok("cat", SHIPPED_PROFILE))
    debian.ok("sh", "-c", f'rm -f {PROFILE}; printf %s "$0" >{SHIPPED_PROFILE}', profile)
    abi = scratch / "abi"
    (abi / "etc" / "apparmor.d" / "abi").mkdir(parents=True)
    (abi / "etc" / "apparmor.d" / "abi" / "next").touch()
    (abi / "DEBIAN").mkdir(0o755)
    (abi / "DEBIAN" / "control").write_text("Package: next-abi\nVersion: 1\nArchitecture: all\n")
    ok("dpkg-deb", "--build", abi)
    debian.ok("dpkg", "--force-unsafe-io", "--install", f"{abi}.deb")
    assert debian.ok("cat", PROFILE).endswith(profile)
    debian.ok("dpkg", "--remove", "hutch")
    assert not debian.has(PROFILE)

    debian.ok("sh", "-c", f"echo '# mine' >{PROFILE}")
    debian.ok("dpkg", "--force-unsafe-io", "--install", deb)
    debian.ok("dpkg", "--purge", "hutch")
    assert debian.ok("cat", PROFILE) == "# mine\n"


def test_the_profile_parses_and_is_the_one_that_doctor_gives(prefix, tmp_path):
    report = run(BUILD / "tests" / "programs-refuse", "loopback", prefix / "bin" / "hutch",
                 "doctor", "--json", env={"HUTCH_HOME": str(tmp_path), "HUTCH_CGROUP": "none"})
    advised = re.search("'(abi .*})'", json.loads(report.stdout)["problem"]["remedy"])[1]
    shipped = (prefix / "share" / "hutch" / "apparmor.profile").read_text()
    rules = re.sub("#.*|include if exists .*", "", shipped)
    assert rules.replace("/usr/{,local/}", f"{prefix}/").split() == advised.split()

    for profile in (shipped, advised):
        (tmp_path / "profile").write_text(for_this_parser(profile))
        parse = ("apparmor_parser", "--skip-kernel-load", "--skip-cache")
        ok(*parse, tmp_path / "profile")
        assert ok(*parse, "--names", tmp_path / "profile") == "hutch\n"


# Man pages and completion

def helps(hutch, *words):
    """Each command's words and its help."""
    text = ok(hutch, *words, "--help")
    yield words, text
    for name in re.findall(r"^  (\S+)", text.partition("\nCommands:\n")[2], re.M):
        yield from helps(hutch, *words, name)


@once
def test_each_command_has_a_man_page_that_says_all_its_help_does(prefix):
    pages = prefix / "share" / "man" / "man1"
    found = dict(helps(prefix / "bin" / "hutch"))
    assert {(), ("run",), ("proc", "logs"), ("key", "create")} <= set(found)
    assert len(found) == len(files_in(pages))
    for words, text in found.items():
        page = pages / ("-".join(["hutch", *words]) + ".1")
        done = run("groff", "-man", "-ww", "-Tutf8", "-P-cbou", page)
        assert (done.returncode, done.stderr) == (0, ""), page
        shown = " ".join(done.stdout.split())
        text = re.sub(r"^Usage:|^See 'hutch.*|^Commands:|^Flags:|:$", "", text, flags=re.M)
        for line in text.splitlines():
            assert " ".join(line.split()) in shown.replace("(1)", ""), page


@pytest.fixture(scope="module")
def terminal(prefix, tmp_path_factory):
    """The folder and variables of a user who has a machine, a snapshot and a file."""
    folder = tmp_path_factory.mktemp("terminal")
    (folder / "vars.env").touch()
    env = {"HOME": str(folder), "PATH": f"{prefix}/bin:{PATH}", "TERM": "xterm",
           "XDG_DATA_DIRS": f"{prefix}/share:/usr/share"}
    ok("hutch", "create", "--name", "devbox", "--network", "none", env=env)
    try:
        ok("hutch", "snapshot", "create", "devbox", "golden", env=env)
        ok("hutch", "proc", "start", "devbox", "--name", "web", "--", "sleep", "600", env=env)
        yield folder, env
    finally:
        ok("hutch", "rm", "--all", env=env)
        run("hutch", "snapshot", "rm", "golden", env=env)


# What is typed before a tab, and what the tab adds.
COMPLETIONS = {
    "hutch doc": "tor ",
    "hutch help gate": "way ",
    "hutch key cr": "eate ",
    "hutch run --mem": "ory ",
    "hutch serve --max-mac": "hines ",
    "hutch run --network n": "one ",
    "hutch run --network=n": "one ",
    "hutch create --from g": "olden ",
    "hutch run --env-file va": "rs.env ",
    "hutch exec d": "evbox ",
    "hutch exec -e A=b:c --tty d": "evbox ",
    "hutch stop other d": "evbox ",
    "hutch cp vars.env d": "evbox:",
    "hutch snapshot restore devbox g": "olden ",
    "hutch proc logs devbox w": "eb ",
    "hutch exec devbox -- sha256s": "um ",
    "hutch exec devbox -- cat va": "rs.env ",
    "hutch exec devbox -- cat --mem": "",
    "hutch inspect devbox d": "",
    "hutch nonsense d": "",
}


@once
@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_a_tab_completes(prefix, terminal, shell):
    folder, env = terminal
    argv, start = {
        "bash": (["bash", "--norc"], ". /usr/share/bash-completion/bash_completion"),
        "zsh": (["zsh", "-f"], f"fpath+={prefix}/share/zsh/site-functions; bindkey -e; "
                               "autoload compinit; compinit -uD"),
    }[shell]
    # After the tab, each line is made into a command that records it.
    keys = "".join(f"{typed}\t%' >>{shell}\x01echo '\n" for typed in COMPLETIONS)
    keyboard, tty = pty.openpty()
    with subprocess.Popen(["timeout", "--foreground", "-sKILL", str(PATIENCE), "setsid", "-cw",
                           *argv], cwd=folder, env=env, stdin=tty, stdout=tty, stderr=tty):
        os.close(tty)
        os.write(keyboard, f"{start}\n{keys}exit\n".encode())
        with contextlib.suppress(OSError):
            while os.read(keyboard, 4096):
                pass
        os.close(keyboard)
    lines = (folder / shell).read_text().splitlines()
    assert lines == [f"{typed}{added}%" for typed, added in COMPLETIONS.items()]


@once
def test_fish_completes(terminal):
    folder, env = terminal
    script = "for line in $argv; echo (complete -C $line | cut -f1); end"
    lines = ok("fish", "-c", script, *COMPLETIONS, cwd=folder, env=env).splitlines()
    assert lines == [added and typed.split()[-1] + added.strip()
                     for typed, added in COMPLETIONS.items()]
