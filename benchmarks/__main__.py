"""Run every benchmark that the docs quote, one after another, and print their tables. It takes hours.

python -m benchmarks DATA [--only speed quality] [--list]

DATA holds the public data sets. A benchmark whose peer is not installed fails, and the others go on.
"""

import argparse
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
COMMAND = re.compile(r"python -m benchmarks\.((?:\\\n|[^`\n#])+)")


def quoted_commands() -> list[list[str]]:
    """Each is a benchmark's name and its arguments. The docs are the one list, so that no figure can be left out."""
    pages = (page.read_text(encoding="utf-8") for page in sorted(ROOT.glob("docs/**/*.md")))
    lines = dict.fromkeys(line.replace("\\\n", "").strip() for page in pages for line in COMMAND.findall(page))
    return [shlex.split(line) for line in lines]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=sorted({name for name, *_ in quoted_commands()}))
    parser.add_argument("--list", action="store_true", help="print the commands, and run none")
    arguments, failed = parser.parse_args(), []
    for name, *words in quoted_commands():
        if name in (arguments.only or [name]):
            given = (word.replace("DATA", str(arguments.data.resolve()), 1) for word in words)
            command = ["-m", f"benchmarks.{name}", *given]
            print(f"\n## python {shlex.join(command)}", flush=True)
            if not arguments.list and subprocess.run([sys.executable, *command], cwd=ROOT).returncode:
                failed.append(shlex.join(command))
    if failed:
        sys.exit("Failed:\n" + "\n".join(failed))


if __name__ == "__main__":
    main()
