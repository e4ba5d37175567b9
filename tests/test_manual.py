"""The man pages, their examples, and completion."""

import shutil
import subprocess

import pytest

from tests.stage import ROOT, TOOLS_PATH


def run(program, *arguments):
    command = [shutil.which(program, path=TOOLS_PATH), *map(str, arguments)]
    done = subprocess.run(command, env={"PATH": TOOLS_PATH, "HOME": "/none"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_pages_pass_mandoc():
    assert run("mandoc", "-T", "lint", *sorted((ROOT / "man").iterdir())) == ""


# zsh completes only inside its line editor, so there the function is called with `compadd` printing.
COMPLETE = {
    "bash": "source {0}; COMP_WORDS=({1}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); "
    '_roadie; printf "%s\\n" "${{COMPREPLY[@]}}"',
    "zsh": "compdef() :; compadd() {{ shift; print -l -- ${{(M)@:#$words[CURRENT]*}} }}; source {0}; "
    "words=({1}); CURRENT=$#words; _roadie",
    "fish": "source {0}; complete --do-complete '{1}'",
}


@pytest.mark.parametrize("name", COMPLETE)
def test_completion(shell, name):
    script = shell.home / "completion"
    script.write_text(shell.run("completion", name).stdout)

    def complete(line):
        return sorted(row.split("\t")[0] for row in run(name, "-c", COMPLETE[name].format(script, line)).splitlines())

    assert complete("roadie res") == ["restart", "restore"]
    assert complete("roadie project rem") == ["remove"]
    assert complete("roadie help plug") == ["plugins"]
    assert complete("roadie send hello --wa") == ["--wait"]
