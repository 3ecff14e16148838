#!/usr/bin/env python3
"""Check that real projects' tests do under `restitch fix` what they do by hand.

Each project of real_projects.toml comes from its registry into WORK, is set up as its users would,
and gets one line broken, so that some tests fail. The runner's own console then says how many pass
and fail by hand. `fix` must find the same with overlays and with Landlock alone, must name tests
that the console names, and must leave every file as it was.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import tomllib

HOSTS = {"overlay": [], "copy": ["--assume-no-namespaces", "--assume-landlock=4"]}
FETCH = """
pypi() {
    pip download -q --no-deps --no-binary "$1" -d .. "$1==$2"
    tar xf "../$1-$2.tar.gz" --strip 1
}
npmjs() { tar xf "../$(cd .. && npm pack -s "$1@$2")" --strip 1; }
crate() { (cd .. && cargo info -q "$1@$2"); cp -r ~/.cargo/registry/src/*/"$1-$2"/. .; }
debian() {
    mkdir -p ../apt ../lists/partial
    sed 's/^Types: deb$/Types: deb-src/' /etc/apt/sources.list.d/debian.sources > ../apt/it.sources
    apt="apt-get -qq -o Dir::Etc::SourceParts=$PWD/../apt -o Dir::State::Lists=$PWD/../lists"
    apt="$apt -o Dir::Etc::SourceList=/dev/null -o Dir::Cache=$PWD/../lists"
    (cd .. && $apt update && $apt source "$1")
    cp -r "../$1-$2/." .
}
"""


def shell(script: str, folder: Path) -> subprocess.CompletedProcess[str]:
    words = ["bash", "-ec", f"exec 2>&1\n{FETCH}\n{script}"]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)


def set_up(project: dict[str, Any], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if (done := shell(project["setup"], folder)).returncode:
        sys.exit(done.stdout)
    name, old, new = project["bug"]
    text = (folder / name).read_text()
    if old not in text:
        sys.exit(f"{folder / name} has no `{old}`")
    (folder / name).write_text(text.replace(old, new, 1))


def count(pattern: str, text: str) -> int:
    """A match counts for the numbers in it, or for one if the pattern takes none."""
    matches = re.finditer(pattern, text, re.MULTILINE)
    return sum(sum(map(int, it.groups("0"))) if it.groups() else 1 for it in matches)


def state(folder: Path) -> dict[Path, int]:
    return {path: path.lstat().st_ctime_ns for path in folder.rglob("*")}


def compare(args: argparse.Namespace, name: str, project: dict[str, Any]) -> bool:
    folder, ready = args.work / name, args.work / f"{name}.ready"
    if not ready.exists():
        set_up(project, folder)
        ready.touch()
    console = re.sub(r"\x1b\[[\d;]*m", "", shell(project["command"], folder).stdout)
    failed = count(project["failed"], console)
    passed = count(project["passed"], console) - count(project.get("less", "$^x"), console)
    before, is_right = state(folder), True
    for host, flags in HOSTS.items():
        fix = [args.restitch, "fix", "--suspects", *flags, *project.get("flags", [])]
        words = ["bash", "-c", f'"$@" -- {project["command"]}', "-", *fix]
        said = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False).stderr
        ids = "".join(re.findall(r"^failing: (.*?)(?: and \d+ more)?$", said, re.MULTILINE))
        names = [re.split(r"::|\.(?=test)", it)[-1] for it in ids.split(", ")]
        is_same = failed > 0 and f"({passed} passing, {failed} failing)" in said
        is_same &= all(it.removesuffix("()") in console for it in names)
        verdict = "changed files" if state(folder) != before else "same" if is_same else said
        print(f"{name:22} {host:8} {passed:5} pass {failed:3} fail  {verdict}", flush=True)
        is_right &= verdict == "same"
    return is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("restitch", type=lambda path: Path(path).resolve())
    parser.add_argument("work", type=Path)
    parser.add_argument("names", nargs="*", help="only these projects")
    args = parser.parse_args()
    projects = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    chosen = {name: projects[name] for name in args.names or projects}
    results = [compare(args, name, project) for name, project in chosen.items()]
    print(f"{sum(results)} of {len(results)} are the same")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
